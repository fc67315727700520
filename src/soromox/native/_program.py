"""A traced function, its derivatives, and the kernels built from it."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import equinox as eqx
import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from soromox.native._backend import note_fallback, report_failure
from soromox.native._meshes import are_plain, without_mesh
from soromox.native._notice import compiling
from soromox.native._operations import Unsupported

if TYPE_CHECKING:
    from soromox.native._kernel import Kernel

__all__ = ["Check", "Mask", "Origin", "Program", "batch_size", "merge", "pick", "trace", "traced"]

Built = TypeVar("Built")
Mask = tuple[bool, ...]
# (tangents or cotangents that go in, those that come out) -> the latter. It runs through XLA.
Check = Callable[[Sequence, Sequence], list]


def pick(items: Sequence, mask: Sequence[bool]) -> list:
    return [item for item, chosen in zip(items, mask, strict=True) if chosen]


def merge(chosen: Sequence, others: Sequence, mask: Sequence[bool]) -> list:
    """`others`, with `chosen` in the places of the mask."""
    rest = iter(chosen)
    return [
        next(rest) if is_chosen else other for other, is_chosen in zip(others, mask, strict=True)
    ]


def batch_size(args: Sequence, batched: Mask) -> int:
    """From arrays or from their types."""
    return pick(args, batched)[0].shape[0] if any(batched) else 1


@compiling()
def trace(f: Callable, *args: Any) -> tuple[ClosedJaxpr, list, Any]:
    """The jaxpr of `f(*args)`, the JAX arrays that `f` closes over, and the tree of its result.

    Those arrays become the jaxpr's first arguments, so that their values never cause a recompile.
    NumPy constants stay inside, and fold.
    """
    with jax.default_matmul_precision("highest"):
        traced, shapes = jax.make_jaxpr(f, return_shape=True)(*args)
    jaxpr, hoisted = traced.jaxpr, [isinstance(const, jax.Array) for const in traced.consts]
    kept = [not is_hoisted for is_hoisted in hoisted]
    if any(hoisted):
        inputs = [*pick(jaxpr.constvars, hoisted), *jaxpr.invars]
        debug_info = jaxpr.debug_info._replace(arg_names=None)
        parts = (
            pick(jaxpr.constvars, kept),
            inputs,
            jaxpr.outvars,
            jaxpr.eqns,
            jaxpr.effects,
            debug_info,
        )
        opened = ClosedJaxpr(jax.extend.core.Jaxpr(*parts), pick(traced.consts, kept))
        return opened, pick(traced.consts, hoisted), jax.tree.structure(shapes)
    return traced, [], jax.tree.structure(shapes)


class Origin(NamedTuple):
    """Of a tangent program, which takes (arguments, saved values, tangents of the perturbed)."""

    program: "Program"
    perturbed: Mask
    reached: Mask  # the results that have tangents
    num_saved: int = 0


class Program:
    """`reverse`, if given, is the same function in a form that `jax.vjp` can differentiate."""

    def __init__(self, name: str, jaxpr: ClosedJaxpr, reverse: Callable | None = None) -> None:
        self.name, self.jaxpr, self.reverse = name, jaxpr, reverse
        self.run = jaxpr_as_fun(jaxpr)
        self.origin: Origin | None = None
        self.wants_kernel = True  # if not, only the fused calls inside it get theirs
        self.is_rollout = False  # whether its user is warned if it gets no kernel
        self.shows_nan = False  # whether NaN in an argument shows though a zero multiplies it
        self.check_derivatives: Check | None = None
        self.check: Callable[[Sequence, Sequence], list] | None = None  # (arguments, results)
        # The same function as a program whose derivatives are right.
        self.differentiable: Callable[[], Program] = lambda: self
        self.tangent = functools.cache(self._tangent)
        self.pullback = functools.cache(self._pullback)
        self._kernels: dict[Hashable, Any] = {}

    @property
    def recording(self) -> "Program":
        """The program with further results, which its derivatives take as saved values."""
        return self

    def __repr__(self) -> str:
        return self.name

    def kernel(self, is_batch: bool) -> "Kernel":
        """The CPU's, for one member or for a batch of any size. Raises `Unsupported`."""
        from soromox.native._kernel import build  # A second run often needs no compiler.

        return build(self.jaxpr, is_batch, self.shows_nan)

    def built(self, variant: Hashable, build: Callable[[], Built]) -> Built | None:
        """What `build` gives, or None if it fails. It runs once for each variant of the kernel."""
        if variant not in self._kernels:
            self._kernels[variant] = self._attempt(build)
        return self._kernels[variant]

    @compiling()
    def _attempt(self, build: Callable[[], Built]) -> Built | None:
        try:
            return build()
        except Unsupported as error:
            self.leave_to_xla(str(error))
        except Exception as error:  # Whatever went wrong, XLA can still run the program.
            report_failure(f"building the kernel of `{self.name}`", error)
        return None

    def leave_to_xla(self, reason: str) -> None:
        """Note why the program gets no kernel."""
        note_fallback(reason, is_rollout=self.is_rollout)

    def _tangent(self, perturbed: Mask) -> "Program":
        """(arguments, tangents of the perturbed ones) → tangents of the results that they reach."""
        avals = self.jaxpr.in_avals
        reached: list[bool] = []

        def tangents(primals: list, given: list) -> list:
            function = lambda *xs: self.run(*merge(xs, primals, perturbed))
            results = eqx.filter_jvp(function, pick(primals, perturbed), given)[1]
            reached.extend(t is not None and t.dtype != jax.dtypes.float0 for t in results)
            return pick(results, reached)

        seeds = pick(avals, perturbed)
        program = self._derived(f"jvp({self.name})", traced(tangents, avals, seeds), len(seeds))
        program.origin = Origin(self, perturbed, tuple(reached))
        return program

    def _pullback(self, wanted: Mask, given: Mask) -> "Program":
        """(arguments, cotangents of the given results) → cotangents of the wanted arguments."""

        def cotangents(primals: list, seeds: list) -> tuple:
            function = lambda *xs: pick(
                (self.reverse or self.run)(*merge(xs, primals, wanted)), given
            )
            return jax.vjp(function, *pick(primals, wanted))[1](seeds)

        seeds = pick(self.jaxpr.out_avals, given)
        jaxpr = traced(cotangents, self.jaxpr.in_avals, seeds)
        return self._derived(f"vjp({self.name})", jaxpr, len(seeds))

    def _derived(self, name: str, jaxpr: ClosedJaxpr, num_seeds: int) -> "Program":
        """A derivative, whose last arguments are its tangents or cotangents."""
        program, check = Program(name, jaxpr), self.check_derivatives
        program.wants_kernel, program.is_rollout = self.wants_kernel, self.is_rollout
        if check is not None:
            program.check = lambda args, results: check(args[len(args) - num_seeds :], results)
        return program


@compiling()
def traced(f: Callable, *avals: Sequence) -> ClosedJaxpr:
    """For a function of lists of arrays."""
    with jax.default_matmul_precision("highest"), without_mesh(are_plain(avals[0])):
        return jax.make_jaxpr(f)(*map(list, avals))
