"""Where a fused call runs in a computation for a GPU, and what it becomes there."""

from collections.abc import Callable, Sequence

from jaxtyping import Array

from soromox.native import _backend
from soromox.native._masks import Mask, batch_size, pick
from soromox.native._program import Program
from soromox.native.cpu._machine import usable_cores
from soromox.native.cuda._kernel import build
from soromox.native.cuda._launch import Target, register
from soromox.native.cuda._on_host import call_on_host
from soromox.native.graph._work import has_lists, work_of

__all__ = ["call_of", "prefers_the_cpu"]

Call = Callable[..., list[Array]]

# A GPU takes as long for thousands of members as for one. The CPU needs that time for so many
# members on each core. Lists take a thread far more memory than the GPU's caches hold.
_MEMBERS_PER_CORE, _MEMBERS_PER_CORE_WITH_LISTS = 48, 400
# The work that one thread of a GPU does in the time of a trip to the CPU and back.
_WORTH_A_TRIP = 200_000


def prefers_the_cpu(program: Program, members: int) -> bool:
    """Whether the CPU's kernel is done sooner than the GPU's, with its transfers included."""
    per_core = _MEMBERS_PER_CORE_WITH_LISTS if has_lists(program.jaxpr) else _MEMBERS_PER_CORE
    is_small = members <= per_core * usable_cores()
    return is_small and not _backend.stays_on_gpu() and _is_worth_a_trip(program)


def call_of(program: Program, batched: Mask, arguments: Sequence, results: Sequence) -> Call | None:
    """The program as a JAX function that runs one of its kernels, or None if it gets none.

    `arguments` and `results` are the types of the whole batch. Raises `ValueError` if it does not
    fit on the GPU.
    """
    if not (members := batch_size(arguments, batched)):
        return None
    is_for_the_cpu = prefers_the_cpu(program, members)
    if not is_for_the_cpu and (launch := _on_gpu(program, batched, arguments, results)):
        return launch
    # Where the GPU cannot serve, a long program is still quicker on the CPU than through XLA.
    if not (is_for_the_cpu or _is_worth_a_trip(program)):
        return None
    if (loaded := program.target_on_cpu(is_batch=members != 1)) is None:
        return None
    name, reads = loaded
    call = call_on_host(name, pick(arguments, reads), results)
    return lambda *arrays: call(*pick(arrays, reads))


def _is_worth_a_trip(program: Program) -> bool:
    return _backend.cpu_device() is not None and work_of(program.jaxpr) > _WORTH_A_TRIP


def _on_gpu(program: Program, batched: Mask, arguments: Sequence, results: Sequence) -> Call | None:
    def load() -> tuple[Target, Mask]:
        kernel = build(program.jaxpr, batched, program.shows_nan)
        return register(kernel, any(batched)), kernel.reads

    if _backend.why_no_gpu_kernels():
        return None
    loaded = program.built(("cuda", batched), load, _backend.report_gpu_failure)
    if loaded is None:
        return None
    target, reads = loaded
    blocks = target.blocks(batch_size(arguments, batched), [*pick(arguments, reads), *results])
    return lambda *arrays: target.call(pick(arrays, reads), results, blocks)
