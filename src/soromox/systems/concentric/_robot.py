"""A robot of rods that slide and turn in one another."""

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from soromox._base import checks
from soromox._base.params import copy_with
from soromox.actuation.interface import count_states
from soromox.mechanics.interface import Chain, Coordinates, Model, Place, Twist
from soromox.mechanics.sliding.interface import Drives, Modes, strain_of
from soromox.simulation import SystemState
from soromox.systems.base._appearance import Appearance
from soromox.systems.base._input_ranges import Bounds
from soromox.systems.base._methods import numerical
from soromox.systems.base._robot import SoftRobot
from soromox.systems.concentric._actuation import SlidingActuation
from soromox.systems.concentric._appearance import SlidingRods
from soromox.systems.concentric._body import SlidingBody
from soromox.systems.concentric._checks import as_rods, check_exposed, check_values
from soromox.systems.concentric._description import describe, modes_for
from soromox.systems.concentric._text import concentric_text
from soromox.systems.description._cross_sections import CrossSectionGeometry
from soromox.systems.description._fields import as_integer
from soromox.systems.description._point_mass import PointMass
from soromox.systems.gvs import GVS
from soromox.systems.params import BaseSoftRobotParams
from soromox.systems.pcs import PCS

__all__ = ["Concentric", "ConcentricParams"]


class ConcentricParams(BaseSoftRobotParams):
    """The `base_pose` of the port, and the `gravity`."""

    is_planar: ClassVar[bool] = False


@jax.tree_util.register_pytree_with_keys_class
class _Rods(tuple):
    """A tuple of rods whose pytree paths have their names in the place of indices."""

    def tree_flatten_with_keys(self) -> tuple[list, None]:
        return [(jax.tree_util.GetAttrKey(f"rod_{i}"), x) for i, x in enumerate(self)], None

    def tree_flatten(self) -> tuple[tuple, None]:
        return tuple(self), None

    @classmethod
    def tree_unflatten(cls, _: None, rods: Sequence) -> "_Rods":
        return cls(rods)


class Concentric(SoftRobot):
    """Rods that share a backbone, and are turned and fed through a port.

    Each rod has two inputs, and then those of its own actuators. The first is the angle [rad] of
    its gripped end about +x. The second is the length [m] by which its tip is exposed. Servos
    follow both, and q starts with these two for each rod.

    An arc length counts from the port, and means the outermost rod there. One that is past the
    exposed end means the tip. `Site("rod_0")` is the tip of the first rod.

    Args:
        rods: Innermost first, each a `PCS` or a round `GVS`. Their segments give their materials.
            Their own strains, mountings and meshes are not used.
        base_pose: Of the port, `[qw, qx, qy, qz, x, y, z]`. The rods leave it along its +x. By
            default it is the world's frame.
        gravity: [m/s²]; by default that of the rods.
        resolution: The number of modes in which the bending moment may vary along the backbone.
            A shape that needs more raises an error that says so.
    """

    rods: tuple[PCS | GVS, ...]
    _modes: Modes = eqx.field(static=True)

    _params_class: ClassVar[type] = ConcentricParams

    def __init__(
        self,
        rods: Sequence[PCS | GVS],
        *,
        base_pose: ArrayLike | Sequence[float] | None = None,
        gravity: ArrayLike | Sequence[float] | None = None,
        resolution: int = 10,
    ) -> None:
        self.rods = _Rods(as_rods(rods))
        check_values(self.rods)
        if as_integer("resolution", resolution) < 4:
            raise ValueError(f"`resolution` must be at least 4; got {resolution}.")
        self._modes = modes_for(self.rods, int(resolution))
        base_pose = np.eye(7)[0] if base_pose is None else base_pose
        gravity = self._gravity_of_rods() if gravity is None else gravity
        params = ConcentricParams(base_pose=base_pose, gravity=gravity)  # type: ignore[arg-type]
        params.validate_for_update()
        self._set_fields(params, self._modes.num_dofs, (), ())
        self.num_actuators = sum(2 + rod.num_actuators for rod in self.rods)

    @property
    def resolution(self) -> int:
        return self._modes.moments

    @property
    def segment_length(self) -> Float[Array, "1"]:
        """The backbone is one segment, which can grow as long as the longest rod [m]."""
        lengths = [rod.segment_length for rod in self.rods]
        xp: Any = jnp if checks.is_traced(lengths) else np
        longest = xp.stack([xp.asarray(own).sum() for own in lengths]).max()
        return checks.as_float("segment_length", longest[None])

    @numerical
    def twist(self, q: Coordinates, s: Place) -> Float[Array, " rod"]:
        """The angle [rad] by which each rod is turned about the backbone, at the arc length `s`.

        The angles count from a frame that follows the backbone from the port without twisting, and
        are not wrapped. A rod that ends before `s` gives the angle of its tip.
        """
        shape = self._body().shape()
        s = shape.station(q, self._body().fraction(s)).s
        stations = (shape.station(q, shape.from_port(s, rod)) for rod in range(len(self.rods)))
        return jnp.stack([shape.angle(q, station) for station in stations])

    @numerical
    def strain(self, q: Coordinates, s: Place) -> Twist:
        """`[κx, κy, κz, 1, 0, 0]` at `s`, in the frame of the rod that `s` means."""
        shape = self._body().shape()
        station = shape.station(q, self._body().fraction(s))
        return strain_of(shape, q, station.rod, station.s)

    @numerical
    def cross_section_geometry(self, q: Coordinates, s: Place) -> tuple[Int[Array, ""], Array]:
        shape = self._body().shape()
        rod, s, _ = shape.station(q, self._body().fraction(s))
        both = zip(shape.bundle.tubes, self._modes.split(q).exposed - s, strict=True)
        radii = jnp.stack([tube.section(tube.segment_at(x), x).radius for tube, x in both])
        return jnp.asarray(CrossSectionGeometry.CIRCULAR.value, np.int32), radii[rod][None]

    def __repr__(self) -> str:
        return concentric_text(self)

    def stiffness_matrix(self) -> NoReturn:  # type: ignore[override]
        raise TypeError(
            "A Concentric has no constant stiffness matrix, since that changes with the feeds and "
            "the turns. Use `compliance`, or `jax.jacfwd(robot.elastic_force)(q)`."
        )

    def with_masses(self, *masses: PointMass) -> Self:
        if any(getattr(payload, "shape", None) for payload in masses):
            raise ValueError(
                "A payload on a Concentric cannot have a `shape`. Only its rods touch."
            )
        return super().with_masses(*masses)

    def _gravity_of_rods(self) -> Array:
        gravities = [rod.params.gravity for rod in self.rods]
        if not checks.is_traced(gravities) and np.ptp(np.array(gravities), axis=0).any():
            raise ValueError(
                f"The rods disagree on gravity: {np.array(gravities).tolist()}. Pass `gravity`."
            )
        return gravities[0]

    @property
    def _names(self) -> list[str]:
        return [f"rod_{index}" for index in range(len(self.rods))]

    @property
    def _servo_inputs(self) -> tuple[int, ...]:
        """The entry of u that each of the first coordinates follows."""
        firsts = itertools.accumulate((2 + rod.num_actuators for rod in self.rods[:-1]), initial=0)
        return tuple(first + offset for first in firsts for offset in (0, 1))

    @property
    def _num_auxiliary(self) -> int:
        return sum(count_states(rod.actuators) for rod in self.rods)

    @property
    def _is_unloaded_bundle(self) -> bool:
        is_bare = not any(rod.actuators or rod.passive_elements for rod in self.rods)
        return is_bare and self.params.gravity is None

    def _for_statics(self) -> Self:
        """A gravity that is known to be zero becomes None, which a trace can still tell."""
        if checks.is_traced(gravity := self.params.gravity) or np.any(np.asarray(gravity)):
            return self
        return copy_with(self, params=copy_with(self.params, gravity=None))

    def _check_input(self, name: str, u: ArrayLike) -> None:
        if not checks.is_traced(u):
            check_exposed(name, self.rods, np.asarray(u)[..., list(self._servo_inputs[1::2])])

    def _check_values(self) -> None:
        check_values(self.rods)

    def _usual_state(self, bounds: Bounds) -> SystemState:
        """With each rod half exposed, since at rest there is nothing that could move."""
        servos = np.array(self._servo_inputs)
        q = self._body().chain().usual()
        u = bounds.clip(jnp.zeros(self.num_actuators).at[servos].set(q[: len(servos)]))
        return SystemState(0.0, jnp.zeros(self.state_size).at[: len(servos)].set(u[servos]), u)

    def _body(self) -> SlidingBody:
        return SlidingBody(self)

    def _actuation(self) -> SlidingActuation:
        return SlidingActuation(self)

    def _appearance(self) -> Appearance:
        return Appearance(sliding=SlidingRods(self))

    def _fixed_sizes(self, params: ConcentricParams) -> dict[str, int]:
        return {}

    def _describe(self) -> Chain:
        return describe(self)

    def _with_bodies_of(self, other: Any) -> Self:
        both = zip(self.rods, other.rods, strict=True)
        rods = _Rods(own._with_bodies_of(given) for own, given in both)
        check_values(rods)
        return copy_with(super()._with_bodies_of(other), rods=rods)

    def _model(self, loads: tuple) -> Model:
        model = super()._model(loads)
        drives = Drives(self._body().shape().bundle.lengths, self._servo_inputs)
        return Model(model.chain, model.forces, (drives,))
