"""Contact as a load."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike

from soromox._base import checks
from soromox._base.printing import counted, show, table
from soromox._base.warning import warn_user
from soromox.environment._anatomy import solid_body_of
from soromox.environment.contact._contact_force import ContactForce
from soromox.environment.contact._contact_forces import ContactForces
from soromox.environment.contact._defaults import GivenLaw
from soromox.environment.contact._scene import Scene, SceneOptions
from soromox.environment.loads._loads import PlacedLoad, as_number
from soromox.environment.solids._mesh import Mesh
from soromox.environment.solids._obstacles import Obstacle, SignedDistance
from soromox.mechanics.interface import Coordinates, Host, Scalar, State, body_of, sweep
from soromox.native import fuse

__all__ = ["Contact"]

_MAX_RESOLUTION = 256
# A mesh this many times the robot's size gets a warning. One in millimetres is about 1000 times.
_SUSPICIOUS_RATIO = 300


@final
class Contact(PlacedLoad):
    """The push and the friction of obstacles on the robot, and of the robot on itself.

    Where the body is δ deep in something, it feels `stiffness` · δ · max(1 + `damping` · δ̇, 0) per
    length. Friction is `friction` times that, times v / √(v² + `creep_speed`²) at the sliding speed
    v. It vanishes at rest, so `static_equilibrium` is frictionless. `quasi_static` is not.

    Args:
        obstacles: One or a sequence of `Obstacle`s and signed-distance functions.
        self_contact: Whether the robot meets itself, and the parts of an assembly each other.
        ignore: Pairs of an assembly's parts that never meet. `"world"` stands for the obstacles.
        stiffness: [N/m²]. By default it follows from the robot's elasticity, size and weight.
        damping: [s/m]. By default nothing bounces: it is 300 in a scene of 0.2 m, and more in a
            smaller one, or where a rigid body or a flat rod would chatter. A number that you give
            holds for every touch.
        creep_speed: [m/s], by default 0.001, and less in a scene under 0.2 m. At 0, things stick.
        resolution: The cells into which each segment is cut; by default from 4 to 16.
        ends: Of the rods. A `"round"` one has a cap that reaches a radius past the last section.
            A `"flat"` one stops there.
    """

    _is_contact: ClassVar[bool] = True

    obstacles: tuple[Obstacle, ...]
    friction: Scalar
    stiffness: Scalar | None
    damping: Scalar | None
    creep_speed: Scalar | None
    self_contact: bool = eqx.field(static=True)
    ignore: tuple[tuple[str, str], ...] = eqx.field(static=True)
    resolution: int | None = eqx.field(static=True)
    ends: str = eqx.field(static=True)

    def __init__(
        self,
        obstacles: Obstacle | Callable | Sequence[Obstacle | Callable] = (),
        *,
        friction: ArrayLike = 0.0,
        self_contact: bool = False,
        ignore: Sequence[tuple[str, str]] = (),
        stiffness: ArrayLike | None = None,
        damping: ArrayLike | None = None,
        creep_speed: ArrayLike | None = None,
        resolution: int | None = None,
        ends: Literal["round", "flat"] = "round",
    ) -> None:
        if not isinstance(ends, str) or ends not in ("round", "flat"):
            raise ValueError(f"`ends` must be 'round' or 'flat'; got {ends!r}.")
        self.ends = ends
        given = obstacles if isinstance(obstacles, Sequence) else (obstacles,)
        self.obstacles = tuple(o if isinstance(o, Obstacle) else SignedDistance(o) for o in given)
        self.friction = as_number("friction", friction)
        self.stiffness = (
            None if stiffness is None else as_number("stiffness", stiffness, checks.check_positive)
        )
        self.damping = None if damping is None else as_number("damping", damping)
        self.creep_speed = None if creep_speed is None else as_number("creep_speed", creep_speed)
        self.ignore = _as_pairs(ignore)
        checks.check_type("self_contact", self_contact, bool)
        if resolution is not None:
            resolution = checks.as_count("resolution", resolution)
            within = 1 <= resolution <= _MAX_RESOLUTION
            checks.check_entries("resolution", resolution, within, f"from 1 to {_MAX_RESOLUTION}")
        self.self_contact, self.resolution = self_contact, resolution

    def __repr__(self) -> str:
        units = dict(friction="", stiffness="N/m²", damping="s/m", creep_speed="m/s", resolution="")
        rows = [(f"obstacles[{i}]", repr(obstacle)) for i, obstacle in enumerate(self.obstacles)]
        for name, unit in units.items():
            value = getattr(self, name)
            rows.append((name, "by default" if value is None else show(value, unit)))
        rows += [("self_contact", str(self.self_contact)), ("ends", self.ends)]
        rows += [("ignore", " and ".join(pair)) for pair in self.ignore]
        return table(f"Contact: {counted(len(self.obstacles), 'obstacle')}", rows)

    def forces(
        self, robot: Host, q: ArrayLike, qd: ArrayLike | None = None, t: ArrayLike = 0.0
    ) -> ContactForces:
        """Where the robot is pushed, how hard [N], and how deep it is there [m].

        The number of rows does not depend on the state. A planar robot's have two components.
        """
        return self._forces(robot, *self._state(robot, t, q, qd))

    def _check_for(self, robot: Host) -> None:
        super()._check_for(robot)
        body = solid_body_of(robot)
        body.check_parts("ignore", sorted({name for pair in self.ignore for name in pair}))
        body.check_contact()
        meshes = [x for x in (*self.obstacles, *body.shapes()) if isinstance(x, Mesh)]
        if meshes and not checks.is_traced((robot, [mesh.scale for mesh in meshes])):
            with jax.core.eval_context():  # Under `jit`, even work on constants would be traced.
                largest, size = max(float(mesh._size) for mesh in meshes), float(body.size)
            if 0 < _SUSPICIOUS_RATIO * size < largest:
                warn_user(
                    f"A Mesh is {largest:.3g} m across, and the robot only {size:.3g} m. If the "
                    "mesh is in millimetres, give it `scale=0.001`."
                )

    def _as_force(self, robot: Host) -> ContactForce:
        law = GivenLaw(self.stiffness, self.damping, self.friction, self.creep_speed)
        options = SceneOptions(self.self_contact, self.ignore, self.resolution, self.ends == "flat")
        return ContactForce(Scene(robot, body_of(robot).chain(), self.obstacles, options), law)

    @fuse
    def _forces(self, robot: Host, t: Scalar, q: Coordinates, qd: Coordinates) -> ContactForces:
        force = self._as_force(robot)
        swept = sweep(force.scene.chain, State(q, qd, jnp.zeros_like(q)))
        points, forces, depths, parts = force.rows(swept, t)
        d = 2 if robot.is_planar else 3
        return ContactForces(points[:, :d], forces[:, :d], depths, parts, force.scene.anatomy.names)


def _as_pairs(given: Any) -> tuple[tuple[str, str], ...]:
    is_pair = lambda x: isinstance(x, tuple | list) and list(map(type, x)) == [str, str]
    if not isinstance(given, tuple | list | set) or not all(map(is_pair, given)):
        raise TypeError(
            "`ignore` must be a list of pairs of names, such as `[('palm', 'ball')]`; "
            f"got {given!r}."
        )
    return tuple(sorted((a, b) for a, b in given))
