"""Which path a function takes, and why."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import jax
from jax.extend.core import jaxprs_in_params

from soromox._base.checks import check_callable
from soromox.native._backend import default_platform, why_no_gpu_kernels, why_not_native
from soromox.native._masks import Mask, batch_size
from soromox.native._primitive import fused_p, mapped
from soromox.native._program import Program, jaxpr_of
from soromox.native._sharding import are_plain, plain
from soromox.native.graph._operations import Unsupported

__all__ = ["Report", "explain"]


class Report(NamedTuple):
    """How one fused call runs.

    `reason` says why it is not native. `operations` counts the floating-point operations of a
    native one, per member of a batch, with every branch taken and one round of each while loop.
    """

    name: str
    native: bool
    reason: str | None
    operations: int | None
    device: Literal["cpu", "gpu"] | None = None  # that runs a native one


def explain(f: Callable, *args: Any, **kwargs: Any) -> list[Report]:
    """Reports on the outermost fused calls of `f`, and on those inside any that is not native.

    `f` is neither compiled nor run. A function that prints or has another side effect is never
    fused, so only the fused calls inside it are listed.
    """
    check_callable("f", f)
    traced = jax.make_jaxpr(lambda: jax.tree.leaves(f(*args, **kwargs)))()
    return list(_reports(traced.jaxpr, set()))


def _reports(jaxpr: Any, seen: set[Program]) -> Iterator[Report]:
    for eqn in jaxpr.eqns:
        if eqn.primitive is not fused_p:
            for inner in jaxprs_in_params(eqn.params):
                yield from _reports(inner, seen)
            continue
        program, batched = eqn.params["program"], eqn.params["batched"]
        if not program.wants_kernel:
            yield from _reports(_as_lowered(eqn), seen)
        elif program not in seen:
            seen.add(program)
            members = batch_size([x.aval for x in eqn.invars], batched)
            yield from _reports_of_call(program, batched, members, seen)


def _as_lowered(eqn: Any) -> Any:
    """The jaxpr of a call that gets no kernel. The calls inside it take over its batch."""
    program, batched = eqn.params["program"], eqn.params["batched"]
    if not (any(batched) and are_plain(program.jaxpr.in_avals)):
        return program.jaxpr.jaxpr
    whole_batch = lambda arguments: mapped(program, batched)(*arguments)
    with program.precision.context():
        return jaxpr_of(whole_batch, [plain(x.aval) for x in eqn.invars]).jaxpr


def _reports_of_call(
    program: Program, batched: Mask, members: int, seen: set[Program]
) -> Iterator[Report]:
    if reason := why_not_native():
        yield Report(program.name, False, reason, None)
        return
    try:
        device, operations = _kernel_of(program, batched, members)
        yield Report(program.name, True, None, operations, device)
    except Exception as error:
        reason = str(error) if isinstance(error, Unsupported) else repr(error)
        yield Report(program.name, False, reason, None)
        yield from _reports(program.jaxpr.jaxpr, seen)


def _kernel_of(program: Program, batched: Mask, members: int) -> tuple[Literal["cpu", "gpu"], int]:
    """Where it runs, and its operations."""
    if default_platform() == "cuda":
        from soromox.native.cuda._kernel import build
        from soromox.native.cuda._lowering import prefers_the_cpu

        if not (prefers_the_cpu(program, members) or why_no_gpu_kernels()):
            return "gpu", build(program.jaxpr, batched, program.shows_nan).operations
    return "cpu", program.kernel(members != 1).operations
