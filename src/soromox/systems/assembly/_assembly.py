"""A robot that is made of parts."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from soromox._base import checks
from soromox._base.extras import require
from soromox._base.params import copy_with
from soromox.actuation.interface import count_states
from soromox.environment.loads.interface import as_loads
from soromox.materials import Material
from soromox.mechanics.interface import (
    Chain,
    Coordinates,
    Instant,
    Model,
    Place,
    Scalar,
    StateForce,
)
from soromox.simulation import SystemState
from soromox.systems.assembly import _rest
from soromox.systems.assembly._actuation import AssembledActuation
from soromox.systems.assembly._body import BranchedBody
from soromox.systems.assembly._description import describe
from soromox.systems.assembly._joints import Limits, Servos
from soromox.systems.assembly._layout import Layout
from soromox.systems.assembly._limbs import with_limbs
from soromox.systems.assembly._loops import Loops
from soromox.systems.assembly._members import Members, part_offsets
from soromox.systems.assembly._part import LoopJoint, Part
from soromox.systems.assembly._rigid_body import RigidBody
from soromox.systems.assembly._text import assembly_text
from soromox.systems.base._methods import numerical
from soromox.systems.base._robot import SoftRobot
from soromox.systems.base._updates import as_components
from soromox.systems.description._fields import check_num_dofs
from soromox.systems.params import BaseSoftRobotParams

__all__ = ["Assembly", "AssemblyParams"]


class AssemblyParams(BaseSoftRobotParams):
    """An assembly's `gravity`, and the `base_pose` of the frame that its sites call `"world"`."""

    is_planar: ClassVar[bool] = False


@jax.tree_util.register_pytree_with_keys_class
class _Parts(tuple):
    """A tuple of parts whose pytree paths have the parts' names in the place of indices."""

    def tree_flatten_with_keys(self) -> tuple[list, None]:
        return [(jax.tree_util.GetAttrKey(getattr(x, "name", "")), x) for x in self], None

    def tree_flatten(self) -> tuple[tuple, None]:
        return tuple(self), None

    @classmethod
    def tree_unflatten(cls, _: None, parts: Iterable) -> "_Parts":
        return cls(parts)


class Assembly(SoftRobot):
    """Robots and rigid bodies on joints, in a tree whose branches `loops` may join.

    q, u and the actuators' states run part by part in the order given, a joint before its model.
    The assembly's own `actuators`, such as a `Cable`, come last. A `Site` stands wherever another
    robot takes an arc length. If there is only one backbone, a bare arc length means a place on it.

    The force of a position drive is a reaction, like that of a loop. So its column of the actuation
    matrix is zero, and its entry among the efforts is its input.

    Args:
        gravity: [m/s²], by default (0, 0, −9.81). It replaces that of the parts.
    """

    parts: tuple[Part, ...]
    loops: tuple[LoopJoint, ...]
    _num_states: int = eqx.field(static=True)

    _params_class: ClassVar[type] = AssemblyParams

    def __init__(
        self,
        parts: Sequence[Part],
        *,
        loops: Sequence[LoopJoint] = (),
        actuators: Any = (),
        gravity: ArrayLike | Sequence[float] | None = None,
    ) -> None:
        self.parts = _Parts(as_components("parts", parts, Part))
        self.loops = as_components("loops", loops, LoopJoint)
        if not self.parts:
            raise ValueError("`parts` must hold at least one Part; got none.")
        params = AssemblyParams.horizontal(gravity=gravity)
        params.validate_for_update()
        sizes = part_offsets(self.parts)[-1]
        check_num_dofs(sizes.q)
        self._set_fields(params, sizes.q, actuators or (), ())
        self.num_actuators += sizes.u
        self._num_states = sizes.z + count_states(self.actuators)
        Members(self).check()

    @classmethod
    def from_urdf(
        cls,
        path: str | os.PathLike[str],
        *,
        drive: str | None = "force",
        floating: bool = False,
        package_dirs: Sequence[str | os.PathLike[str]] = (),
    ) -> Self:
        """A rigid robot, with a part for each link under that link's name.

        The parts run from the root outward, depth first. The file is treated as follows:

        - Inertias, axes, limits and damping are taken as they stand. An inertia that no real body
          has gives a warning. A moving link that has no mass and carries none is an error.
        - Limits from 0 to 0 mean none. So does a lower limit above the upper, with a warning. Other
          equal limits hold the joint there.
        - An origin has `xyz`, and `rpy` or `quat_xyzw`. A mimic joint gets a `Mimic` drive.
        - A link named `world` is the world. `floating` then frees the one fixed joint under it.
        - Visual shapes are drawn in grey, and collision shapes become the body's `shape`. A mesh is
          in metres, unless a COLLADA file states its unit.
        - A collision mesh that encloses no volume is replaced by its convex hull. One that is
          missing, unreadable or flat gives a warning. A `Contact` in which that link may touch
          something then raises an error, unless it is told to `ignore` those pairs.
        - Joint friction, limits on effort and speed, and other programs' tags are not read.

        Args:
            drive: That of every joint that can move and does not mimic another.
            floating: Whether the root link is on a free joint.
            package_dirs: Folders in which to look for the meshes that are named `package://...`.
                Those above the file are searched anyway.
        """
        require("urdf", "lxml", "trimesh")
        from soromox.systems.assembly._urdf import read_urdf

        parts = read_urdf(path, drive, checks.as_switch("floating", floating), package_dirs)
        try:
            return cls(parts)
        except ValueError as error:
            raise ValueError(f"In '{path}': {error}") from error

    def __getitem__(self, name: str) -> Any:
        """The model of a part."""
        return Members(copy_with(self, masses=()))[name].part.model

    def __iter__(self) -> Iterator:
        raise TypeError("An Assembly is not iterable. Its `parts` are.")

    def __repr__(self) -> str:
        return assembly_text(self)

    def coordinates(self, name: str) -> slice:
        """A part's entries of q: its joint's, and then its model's."""
        member = Members(self)[name]
        return slice(member.start.q, member.end.q)

    def inputs(self, name: str) -> slice:
        """A part's entries of u: its drive's, and then its model's."""
        member = Members(self)[name]
        return slice(member.start.u, member.end.u)

    def with_parts(self, *parts: Part) -> Self:
        """The same assembly with these parts in the place of those of their names, or added."""
        given = {part.name: part for part in as_components("parts", parts, Part)}
        if len(given) < len(parts):
            names = [part.name for part in parts]
            raise ValueError(f"`parts` must each have a name of their own; got {names}.")
        merged = {part.name: part for part in self.parts} | given
        new = type(self)(list(merged.values()), loops=self.loops, actuators=self.actuators)
        return new.with_params(self.params).with_masses(*self.masses)

    def update_part(self, name: str, model: SoftRobot | RigidBody) -> Self:
        """The same assembly with another model in one part."""
        self[name]  # This refuses a name that it does not have.
        for part in self.parts:
            if part.name == name:
                return self.with_parts(dataclasses.replace(part, model=model))
        outer = next(x for x in self.parts if name.startswith(f"{x.name}/") and not x._is_rigid)
        inner = outer.model.update_part(name.removeprefix(f"{outer.name}/"), model)
        return self.update_part(outer.name, inner)

    def with_material(self, material: Material) -> Self:
        """The same assembly, with all its rods made of one of `soromox.materials`."""
        return self._with_rods(lambda robot: robot.with_material(material))

    def with_relaxation(self, strengths: ArrayLike, times: ArrayLike) -> Self:
        """The same assembly, in which all rods creep with this Prony series."""
        return self._with_rods(lambda robot: robot.with_relaxation(strengths, times))

    def _with_rods(self, changed: Callable) -> Self:
        rods = [
            x
            for x in Members(copy_with(self, masses=()))
            if x.has_backbone and hasattr(x.part.model, "material")
        ]
        if not rods:
            raise ValueError("Only rods have a material, and this assembly has none.")
        update = lambda whole, rod: whole.update_part(rod.name, changed(rod.part.model))
        return functools.reduce(update, rods, self)

    def rest_state(self) -> SystemState:
        """At t = 0 without velocity, with driven joints at their start and all loops closed.

        Where the parts do not meet at q = 0, they are bent as little as closes the loops. A
        `RuntimeError` names a loop that cannot be closed.
        """
        q = _rest.rest_coordinates(self)
        return SystemState(0.0, self.pack_state(q, np.zeros(self.num_dofs)))

    def loop_wrenches(
        self,
        q: ArrayLike,
        qd: ArrayLike | None = None,
        u: ArrayLike | None = None,
        *,
        loads: Any = (),
        t: ArrayLike = 0.0,
    ) -> Float[Array, "loop 6"]:
        """[moment, force] that each loop joint applies to its site b, about it and in world axes.

        It is what holds the loop shut in this state, under `u` and the `loads` at the time `t`.
        """
        return self._loop_wrenches(q, qd, u, as_loads(loads, self), checks.as_finite("t", t, ()))

    @property
    def segment_length(self) -> Float[Array, " segments"]:
        """The lengths [m] of the segments of all backbones, part by part."""
        lengths = [member.part.model.segment_length for member in Members(self).backbones]
        xp: Any = jnp if checks.is_traced(lengths) else np
        return checks.as_float("segment_length", xp.concatenate([np.zeros(0), *lengths]))

    @property
    def length(self) -> Scalar:
        """The length [m] of its backbone if it has just one, and otherwise its longest reach."""
        return super().length if len(Members(self).backbones) == 1 else self._body().size

    def cross_section_geometry(self, q: Coordinates, s: Place) -> tuple[Int[Array, ""], Array]:
        (member, along), q = Members(self).section(s), checks.as_shaped("q", q, (self.num_dofs,))
        return member.part.model.cross_section_geometry(q[member.model_coordinates], along)

    @numerical
    def strain(self, q: Coordinates, s: Place) -> Float[Array, "6"]:
        """`[κx, κy, κz, σx, σy, σz]` of the rod at `s`, in the frame of that section."""
        member, along = Members(self).section(s)
        if not hasattr(rod := member.part.model, "strain"):
            raise ValueError(f"`s` must lie on a rod to have a strain; {member.name!r} is rigid.")
        return rod.strain(q[member.model_coordinates], along)

    @property
    def _num_auxiliary(self) -> int:
        return self._num_states

    def _body(self) -> BranchedBody:
        return BranchedBody(self)

    def _actuation(self) -> AssembledActuation:
        return AssembledActuation(self)

    def _own_forces(self) -> tuple[StateForce, ...]:
        return self._actuation().driving_forces()

    def _fixed_sizes(self, params: AssemblyParams) -> dict[str, int]:
        return {}

    def _describe(self) -> Chain:
        return describe(Layout(self))

    def _with_bodies_of(self, other: Any) -> Self:
        def of_part(own: Part, given: Part) -> Part:
            given._check_values()
            if own._is_rigid:
                given.model._check_values()
                return own
            return copy_with(own, model=own.model._with_bodies_of(given.model))

        parts = _Parts(map(of_part, self.parts, other.parts))
        return copy_with(super()._with_bodies_of(other), parts=parts)

    def _model(self, loads: tuple) -> Model:
        model, layout = super()._model(loads), Layout(self)
        servos = Servos.of(layout.members)
        constraints: list = []
        # A loop joint that is free holds nothing.
        if any(loop.joint.type != "free" for loop in layout.members.loops):
            loops = Loops.of(layout, model.chain)
            constraints.append(with_limbs(loops, servos, layout.members, model.forces))
        if servos.followers:
            constraints.append(servos)
        is_stopped = lambda part: part.limits is not None and part.drive in (None, "force")
        limited = [member for member in layout.members if is_stopped(member.part)]
        limits = (Limits.of(limited, model.chain),) if limited else ()
        return Model(model.chain, (*model.forces, *limits), tuple(constraints))

    @numerical
    def _loop_wrenches(
        self, q: Any, qd: Any = None, u: Any = None, loads: tuple = (), t: Any = 0.0
    ) -> Float[Array, "loop 6"]:
        model = self._model(loads)
        if not model.has_loops:
            return jnp.zeros((len(Members(self).loops), 6))
        u = jnp.zeros(self.num_actuators) if u is None else u
        z = model.steady_states(q, Instant(t, u, jnp.zeros(self._num_auxiliary)))
        if qd is None:
            model, qd = model.in_statics(), jnp.zeros_like(q)
        y = jnp.concatenate([q, qd, z])
        loops, multipliers = model.constraints[0], model.multipliers(t, y, u)
        assert isinstance(loops, Loops)
        return loops.wrenches(self._body().sweep(q), t, multipliers[: len(loops.loop_of_row())])
