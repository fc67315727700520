"""What the families of rods have in common: a material, and its relaxation."""

import abc
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox import _checks
from soromox._params import BaseSystemParams, copy_with
from soromox.materials import Linear, Material
from soromox.mechanics._chain import Chain, Run
from soromox.mechanics._continuum import Continuum, Prony
from soromox.mechanics._shapes import Rod
from soromox.systems._family import Family

__all__ = ["RelaxationParams", "RodFamily"]


class RelaxationParams(BaseSystemParams):
    """The `strengths` and the `times` [s] of a Prony series."""

    strengths: Float[Array, " term"]
    times: Float[Array, " term"]

    def validate_structure(self) -> None:
        _checks.check_shape("strengths", self.strengths, ("terms",))
        _checks.check_shape("times", self.times, self.strengths.shape, "one for each strength")

    def validate_values(self) -> None:
        _checks.check_nonnegative("strengths", self.strengths)
        _checks.check_positive("times", self.times)


class RodFamily(Family):
    """A robot whose segments are Cosserat rods. Without a `material` it is linear."""

    material: Material | None
    relaxation: RelaxationParams | None

    def _install(self, *arguments: Any) -> None:
        self.material = self.relaxation = None
        super()._install(*arguments)

    @abc.abstractmethod
    def _section_stiffness(self, run: Run) -> Float[Array, "count node 6"] | None:
        """Of the elements of one of its runs, at the nodes of a Gauss rule that suits them."""

    def with_material(self, material: Material) -> Self:
        """The same robot, made of one of `soromox.materials`. Its moduli stay as they are."""
        if not isinstance(material, Material):
            raise TypeError(
                "`material` must be one of `soromox.materials`, such as `NeoHookean()` or "
                f"`Custom(energy)`; got {material!r}."
            )
        jax.eval_shape(material.energy, *np.ones((3, 6)))
        return copy_with(self, material=None if isinstance(material, Linear) else material)

    def with_relaxation(self, strengths: ArrayLike, times: ArrayLike) -> Self:
        """The same robot, in a material that creeps.

        After a step in strain, the elastic force is its lasting value times 1 + Σ gᵢ exp(−t/τᵢ),
        with the `strengths` g and the `times` τ [s]. The moduli are the lasting ones. Each term
        adds a state for each coordinate of the rod, which is zero once the rod has relaxed.
        """
        vectors = (_checks.as_float(*x) for x in dict(strengths=strengths, times=times).items())
        relaxation = RelaxationParams(*(x[None] if x.ndim == 0 else x for x in vectors))
        relaxation.validate_for_update()
        return copy_with(self, relaxation=relaxation if relaxation.times.size else None)

    @property
    def _num_rod_dofs(self) -> int:
        return self.num_dofs

    @property
    def _num_terms(self) -> int:
        return 0 if self.relaxation is None else self.relaxation.times.shape[-1]

    @property
    def _num_auxiliary(self) -> int:
        """Those of relaxation come last, coordinate by coordinate."""
        return super()._num_auxiliary + self._num_rod_dofs * self._num_terms

    def _mounted(self, *runs: Run, **options: Any) -> Chain:
        chain = super()._mounted(*runs, **options)
        if self.material is None and self.relaxation is None:
            return chain
        runs = tuple(x for x in runs if isinstance(x.shape, Rod) and x.coordinates[0])
        slots = sorted(slot for run in runs for own in run.coordinates for slot in own if slot >= 0)
        first = self._num_auxiliary - len(slots) * self._num_terms
        state = {slot: first + index * self._num_terms for index, slot in enumerate(slots)}
        prony = self.relaxation and Prony(self.relaxation.strengths, self.relaxation.times)

        def continuum(run: Run) -> Continuum:
            assert isinstance(run.shape, Rod)
            states = tuple(tuple(state.get(slot, -1) for slot in own) for own in run.coordinates)
            sections, laws = self._section_stiffness(run), (self.material, prony)
            return Continuum.of(run.shape, sections, run.stiffness, laws, run.coordinates, states)

        return copy_with(chain, continua=tuple(map(continuum, runs)))
