"""A traced function, its derivatives, and the kernels built from it."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import equinox as eqx
import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from soromox.native._backend import note_fallback, report_failure
from soromox.native._masks import Mask, merge, pick
from soromox.native._notice import compiling
from soromox.native._precision import Precision
from soromox.native._sharding import are_plain, without_mesh
from soromox.native.graph._operations import Unsupported

if TYPE_CHECKING:
    from soromox.native.cpu._kernel import Kernel

__all__ = ["Check", "Deferred", "Origin", "Program", "jaxpr_of", "scan_counts", "trace"]

Built = TypeVar("Built")
# (tangents or cotangents that go in, those that come out) -> the latter. It runs through XLA.
Check = Callable[[Sequence, Sequence], list]
Report = Callable[[str, Exception], None]  # It tells the user what has failed, and how.


@compiling()
def trace(f: Callable, *args: Any, hoists: type = jax.Array) -> tuple[ClosedJaxpr, list, Any]:
    """The jaxpr of `f(*args)`, the JAX arrays that `f` closes over, and the tree of its result.

    Those arrays become the jaxpr's first arguments, so that their values never cause a recompile.
    NumPy constants stay inside, and fold. So does every array that is not of the class `hoists`.
    """
    with jax.default_matmul_precision("highest"):
        traced, shapes = jax.make_jaxpr(f, return_shape=True)(*args)
    tree, is_hoisted = jax.tree.structure(shapes), [isinstance(x, hoists) for x in traced.consts]
    if not any(is_hoisted):
        return traced, [], tree
    jaxpr, is_kept = traced.jaxpr, [not hoisted for hoisted in is_hoisted]
    with_more_arguments = jax.extend.core.Jaxpr(
        pick(jaxpr.constvars, is_kept),
        [*pick(jaxpr.constvars, is_hoisted), *jaxpr.invars],
        jaxpr.outvars,
        jaxpr.eqns,
        jaxpr.effects,
        jaxpr.debug_info._replace(arg_names=None),
    )
    closed = ClosedJaxpr(with_more_arguments, pick(traced.consts, is_kept))
    return closed, pick(traced.consts, is_hoisted), tree


def scan_counts(params: dict) -> tuple[int, int]:
    """How many operands of a scan are constants, and how many it carries."""
    if "ft_in" in params:  # JAX 0.11 and later
        num_consts, num_carry, _ = map(len, params["ft_in"].unpack())
        return num_consts, num_carry
    return params["num_consts"], params["num_carry"]


class Origin(NamedTuple):
    """What a tangent program is the derivative of.

    A tangent program takes the arguments of `program`, then the values that its recording has
    saved, and then the tangents of the perturbed arguments.
    """

    program: "Program"
    perturbed: Mask  # the arguments that have tangents
    reached: Mask  # the results that have tangents
    num_saved: int = 0


class Deferred(NamedTuple):
    """A jaxpr without effects, of which only the types are known so far."""

    trace: Callable[[], ClosedJaxpr]
    in_avals: list
    out_avals: list
    effects: frozenset = frozenset()


class Program:
    """A function of flat lists of arrays, which the primitive `fused_p` calls.

    Its derivatives are programs too, and each is traced once. `reverse`, if given, is the same
    function in a form that `jax.vjp` can differentiate.
    """

    def __init__(
        self, name: str, jaxpr: ClosedJaxpr | Deferred, reverse: Callable | None = None
    ) -> None:
        self.name, self._jaxpr, self.reverse = name, jaxpr, reverse
        self.in_avals, self.out_avals, self.effects = jaxpr.in_avals, jaxpr.out_avals, jaxpr.effects
        self.origin: Origin | None = None  # Only a tangent program has one.
        self.digest: str | None = None  # of all that it computes, if that is known without tracing
        self.wants_kernel = True  # if not, only the fused calls inside it get theirs
        self.is_rollout = False  # whether its user is warned if it gets no kernel
        self.shows_nan = False  # whether NaN in an argument shows though a zero multiplies it
        self.check_derivatives: Check | None = None  # It becomes the `check` of each derivative.
        self.check: Callable[[Sequence, Sequence], list] | None = None  # (arguments, results)
        # A derivative that is written by hand cannot be differentiated again. For such a program,
        # this gives the same function as JAX would have derived it.
        self.differentiable: Callable[[], Program] = lambda: self
        self.precision = Precision.current()
        self.tangent = functools.cache(self.precision.context()(self._tangent))
        self.pullback = functools.cache(self.precision.context()(self._pullback))
        self._kernels: dict[Hashable, Any] = {}

    @property
    def jaxpr(self) -> ClosedJaxpr:
        if isinstance(source := self._jaxpr, Deferred):
            with self.precision.context():
                source = self._jaxpr = source.trace()
        return source

    def run(self, *args: Any) -> list:
        return jaxpr_as_fun(self.jaxpr)(*args)

    def linearized(self, perturbed: Mask) -> "Program":
        """The form of the program that is differentiated if these arguments have tangents."""
        return self

    @property
    def recording(self) -> "Program":
        """The program with further results, which its derivatives take as saved values."""
        return self

    def __call__(self, *args: Any) -> list:
        """Through XLA. JAX's caches would keep a parameter alive if it were not callable."""
        return self.run(*args)

    def __repr__(self) -> str:
        return self.name

    def kernel(self, is_batch: bool) -> "Kernel":
        """The CPU's, for one member or for a batch of any size. Raises `Unsupported`."""
        from soromox.native.cpu._kernel import build  # A second run often needs no compiler.

        with self.precision.context():
            return build(self.jaxpr, is_batch, self.shows_nan)

    def target_on_cpu(self, is_batch: bool) -> tuple[str, Mask] | None:
        """The name under which XLA calls the CPU's kernel, and the arguments that it reads."""
        return self.built(("cpu", is_batch), lambda: self._load(is_batch), report_failure)

    def _load(self, is_batch: bool) -> tuple[str, Mask]:
        from soromox.native.cpu._runtime import register

        kernel = self.kernel(is_batch)
        return register(kernel.module, kernel.functions), kernel.reads

    def built(self, variant: Hashable, build: Callable[[], Built], report: Report) -> Built | None:
        """What `build` gives, or None if it fails. It runs once for each variant of the kernel."""
        if variant not in self._kernels:
            self._kernels[variant] = self._attempt(build, report)
        return self._kernels[variant]

    @compiling()
    def _attempt(self, build: Callable[[], Built], report: Report) -> Built | None:
        try:
            return build()
        except Unsupported as error:
            self.leave_to_xla(str(error))
        except Exception as error:  # Whatever went wrong, XLA can still run the program.
            report(f"building the kernel of `{self.name}`", error)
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
        program = self._derived(f"jvp({self.name})", jaxpr_of(tangents, avals, seeds), len(seeds))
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
        jaxpr = jaxpr_of(cotangents, self.jaxpr.in_avals, seeds)
        return self._derived(f"vjp({self.name})", jaxpr, len(seeds))

    def _derived(self, name: str, jaxpr: ClosedJaxpr | Deferred, num_seeds: int) -> "Program":
        """A derivative, whose last arguments are its tangents or cotangents."""
        return self._as_derivative(Program(name, jaxpr), num_seeds)

    def _as_derivative(self, program: "Program", num_seeds: int) -> "Program":
        check = self.check_derivatives
        program.wants_kernel, program.is_rollout = self.wants_kernel, self.is_rollout
        if check is not None:
            program.check = lambda args, results: check(args[len(args) - num_seeds :], results)
        return program


@compiling()
def jaxpr_of(f: Callable, *avals: Sequence) -> ClosedJaxpr:
    """That of a function of lists of arrays, for these lists of types. It hoists no constants."""
    with jax.default_matmul_precision("highest"), without_mesh(are_plain(avals[0])):
        return jax.make_jaxpr(f)(*map(list, avals))
