"""The material of a robot whose segments are Cosserat rods, and its relaxation."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox._base import checks
from soromox._base.params import BaseSystemParams, copy_with
from soromox.materials import Linear, Material
from soromox.mechanics.interface import Chain, Continuum, Prony, Rod, Run, collapse_strain

if TYPE_CHECKING:
    from soromox.systems import GVS, PlanarHSA
    from soromox.systems.pcs._rod import ConstantStrainRod

__all__ = ["RelaxationParams", "count_terms", "with_continua", "with_material", "with_relaxation"]

Robot = TypeVar("Robot", bound="ConstantStrainRod | GVS | PlanarHSA")


class RelaxationParams(BaseSystemParams):
    """The `strengths` and the `times` [s] of a Prony series."""

    strengths: Float[Array, " term"]
    times: Float[Array, " term"]

    def validate_structure(self) -> None:
        checks.check_shape("strengths", self.strengths, ("terms",))
        checks.check_shape("times", self.times, self.strengths.shape, "one for each strength")

    def validate_values(self) -> None:
        checks.check_nonnegative("strengths", self.strengths)
        checks.check_positive("times", self.times)


def with_material(robot: Robot, material: Material) -> Robot:
    """A linear material is stored as None, so that it costs nothing."""
    if not isinstance(material, Material):
        raise TypeError(
            "`material` must be one of `soromox.materials`, such as `NeoHookean()` or "
            f"`Custom(energy)`; got {material!r}."
        )
    jax.eval_shape(material.energy, *np.ones((3, 6)))
    return copy_with(robot, material=None if isinstance(material, Linear) else material)


def with_relaxation(robot: Robot, strengths: ArrayLike, times: ArrayLike) -> Robot:
    given = checks.as_float("strengths", strengths), checks.as_float("times", times)
    relaxation = RelaxationParams(*(x[None] if x.ndim == 0 else x for x in given))
    relaxation.validate_for_update()
    return copy_with(robot, relaxation=relaxation if relaxation.times.size else None)


def count_terms(relaxation: RelaxationParams | None) -> int:
    """Each term adds one state for each coordinate of the rods."""
    return 0 if relaxation is None else relaxation.times.shape[-1]


def with_continua(
    chain: Chain,
    robot: Robot,
    section_stiffness: Callable[[Run], Float[Array, "count node 6"] | None],
) -> Chain:
    """The robot's chain, with what its material and its relaxation add to the linear springs.

    The states of relaxation are the robot's last ones, coordinate by coordinate.
    `section_stiffness` gives that of a run's elements, at the nodes of a Gauss rule.
    """
    material, relaxation = robot.material, robot.relaxation

    def with_collapse(run: Run) -> Run:
        if not isinstance(run.shape, Rod) or (sections := section_stiffness(run)) is None:
            return run
        strains = jnp.full(len(sections), np.inf)
        if material is None:
            strains = jax.vmap(collapse_strain)(sections, run.shape)
        return copy_with(run, collapse_strain=strains)

    chain = copy_with(chain, runs=tuple(map(with_collapse, chain.runs)))
    if material is None and relaxation is None:
        return chain
    rods = [run for run in chain.runs if isinstance(run.shape, Rod) and run.coordinates[0]]
    slots = sorted(slot for run in rods for own in run.coordinates for slot in own if slot >= 0)
    terms = count_terms(relaxation)
    first = robot._num_auxiliary - len(slots) * terms
    first_state = {slot: first + index * terms for index, slot in enumerate(slots)}
    prony = None if relaxation is None else Prony(relaxation.strengths, relaxation.times)

    def continuum(run: Run) -> Continuum:
        assert isinstance(run.shape, Rod)
        states = tuple(tuple(first_state.get(slot, -1) for slot in own) for own in run.coordinates)
        sections, laws = section_stiffness(run), (material, prony)
        return Continuum.of(run.shape, sections, run.stiffness, laws, run.coordinates, states)

    return copy_with(chain, continua=tuple(map(continuum, rods)))
