"""Kernels whose first derivatives are written by hand."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from soromox.native._arguments import Call
from soromox.native._masks import Mask, merge, pick
from soromox.native._primitive import run
from soromox.native._program import Check, Deferred, Origin, Program, jaxpr_of, trace
from soromox.native._sharding import are_plain

__all__ = ["Derivatives", "call_with_derivatives"]


class Derivatives(NamedTuple):
    """Of a function `f(*args) -> (varying, fixed)`, of whose results only the first has any.

    The rules see the arguments as `vary(xs)`, where `xs` lists the arrays that are differentiated.
    Higher derivatives are JAX's own, of `forward` in forward mode and of `reverse` in reverse mode.
    """

    record: Callable  # (*args) -> (result, saved)
    push_forward: Callable  # (vary, xs, saved, tangents of xs) -> tangent of `varying`
    pull_back: Callable  # (vary, xs, saved, cotangent of `varying`) -> cotangents of xs
    reverse: Callable  # f, with loops that `jax.vjp` can differentiate
    forward: Callable | None = None  # f, in a form that `jax.jvp` suits, unless it is in one


def call_with_derivatives(
    f: Callable, rules: Derivatives, args: tuple, check: Check | None = None
) -> Any:
    """`f(*args)` as a kernel. Neither it nor a rule may close over an array of JAX's."""
    call, arrays = Call.split(args, {})
    jaxpr, closed_over, tree = trace(call.of(f), *arrays)
    assert not closed_over
    program = _WithRules(f.__name__, jaxpr, rules, call, tree.children()[0])
    program.check_derivatives = check
    return tree.unflatten(run(program, arrays))


class _WithRules(Program):
    """A program with hand-written derivatives. `varying` is the structure of what has any.

    Its recording is one of these too. That has the saved values as further results, and the
    program that it records as its `original`.
    """

    def __init__(self, name: str, jaxpr: Any, rules: Derivatives, call: Call, varying: Any) -> None:
        super().__init__(name, jaxpr)
        self.rules, self.call, self.varying = rules, call, varying
        self.original, self.is_rollout = self, True
        self.saved_structure: Any = None  # It is known once `record` has been traced.

    @functools.cached_property
    def recording(self) -> "_WithRules":  # type: ignore[override]
        if self.original is not self:
            return self

        def flat(arrays: list) -> list:
            result, saved = self.call.of(self.rules.record)(*arrays)
            self.saved_structure = jax.tree.structure(saved)
            return jax.tree.leaves((result, saved))

        jaxpr = jaxpr_of(flat, self.jaxpr.in_avals)
        program = _WithRules(self.name, jaxpr, self.rules, self.call, self.varying)
        program.original = self
        return program

    @property
    def saved_avals(self) -> list:
        return self.recording.jaxpr.out_avals[len(self.original.jaxpr.out_avals) :]

    def _tangent(self, perturbed: Mask) -> Program:
        if self.original is not self:
            return self.original.tangent(perturbed)
        count = self.varying.num_leaves

        def by_hand(primals: list, saved: list, tangents: list) -> list:
            point = self._rule_arguments(primals, perturbed, saved)
            return jax.tree.leaves(self.rules.push_forward(*point, tangents))

        def by_jax(primals: list, _: list, tangents: list) -> list:
            whole = self.run if self.rules.forward is None else self.call.of(self.rules.forward)
            function = lambda *xs: jax.tree.leaves(whole(*merge(xs, primals, perturbed)))[:count]
            return jax.jvp(function, pick(primals, perturbed), tangents)[1]

        # Reverse mode only transposes the tangent program, and never looks inside it.
        can_wait = not self.effects and are_plain(self.jaxpr.in_avals)
        results = [aval.update(weak_type=False) for aval in self.out_avals[:count]]
        seeds = pick(self.jaxpr.in_avals, perturbed)
        program = self._derivative("jvp", by_hand, by_jax, seeds, results if can_wait else None)
        reached = tuple(k < count for k in range(len(self.jaxpr.out_avals)))
        program.origin = Origin(self, perturbed, reached, len(self.saved_avals))
        return program

    def _pullback(self, wanted: Mask, given: Mask) -> Program:
        avals = self.jaxpr.out_avals[: self.varying.num_leaves]

        def by_hand(primals: list, saved: list, seeds: list) -> list:
            zeros = [jax.numpy.zeros(aval.shape, aval.dtype) for aval in avals]
            cotangent = self.varying.unflatten(merge(seeds, zeros, given[: len(avals)]))
            return self.rules.pull_back(*self._rule_arguments(primals, wanted, saved), cotangent)

        def by_jax(primals: list, _: list, seeds: list) -> tuple:
            def function(*xs: Any) -> list:
                result = self.call.of(self.rules.reverse)(*merge(xs, primals, wanted))
                return pick(jax.tree.leaves(result), given)

            return jax.vjp(function, *pick(primals, wanted))[1](seeds)

        return self._derivative("vjp", by_hand, by_jax, pick(self.jaxpr.out_avals, given))

    def _rule_arguments(self, primals: list, chosen: Mask, saved: list) -> tuple:
        """The first three arguments of a rule."""
        vary = lambda xs: self.call.of(lambda *args: args)(*merge(xs, primals, chosen))
        return vary, pick(primals, chosen), self.saved_structure.unflatten(saved)

    def _derivative(
        self,
        kind: str,
        by_hand: Callable,
        by_jax: Callable,
        seeds: list,
        results: list | None = None,
    ) -> Program:
        """Given the types of its `results`, it is traced only when its operations are needed."""
        name, avals = f"{kind}({self.name})", (list(self.in_avals), list(self.saved_avals), seeds)
        traced = lambda: jaxpr_of(by_hand, *avals)
        jaxpr = traced() if results is None else Deferred(traced, sum(avals, []), results)
        program = self._derived(name, jaxpr, len(seeds))
        program.differentiable = functools.cache(lambda: Program(name, jaxpr_of(by_jax, *avals)))
        return program
