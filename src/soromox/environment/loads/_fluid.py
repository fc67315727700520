"""Water and other fluids: buoyancy, drag and added mass."""

from collections.abc import Sequence
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox._base import checks
from soromox.environment._anatomy import solid_body_of
from soromox.environment.loads._loads import PlacedLoad, as_number
from soromox.environment.loads._samples import as_uniform_field
from soromox.environment.solids._shapes import filled
from soromox.geometry.interface import cross
from soromox.mechanics.interface import (
    BodyForce,
    Host,
    Inertia,
    Instant,
    Moving,
    Places,
    Pose,
    Scalar,
    Slice,
    Vector,
    Wrench,
    body_of,
    norm,
)
from soromox.native.interface import map_alike

__all__ = ["Fluid"]

# Slender-body theory fails for a stub, so the logarithm of length over radius stays above this.
_LEAST_SLENDERNESS = 1.5


@final
class Fluid(PlacedLoad):
    """A fluid round all backbones, and round the rigid bodies that have a shape.

    A slice of diameter d and area A, which moves through the fluid at vₙ across itself and at vₜ
    along itself, feels these forces per length:

        buoyancy          −ρ A g
        quadratic drag    −½ ρ Cₙ d |vₙ| vₙ − ½ ρ Cₜ π d |vₜ| vₜ
        viscous drag      −4π μ vₙ / (ln(2L/d) + 0.193) − 2π μ vₜ / (ln(2L/d) − 0.807)
        added mass        −d/dt (Cₐ ρ A vₙ)

    The viscous law is that of Cox (1970) for a rod of length L. On a stubby rod, its logarithm is
    kept at 1.5 or more. A slice also feels a viscous drag on its spin. A flat section meets the
    fluid with its own breadth in each direction.

    A rigid body counts as the ellipsoid that has the second moments of its shapes. Its quadratic
    drag is ½ ρ Cₙ |v| v times the area that this shows to the flow. Its viscous drag, the drag on
    its spin and its added mass ½ Cₐ ρ V are those of a ball of its volume V.

    Args:
        density: ρ [kg/m³].
        viscosity: μ [Pa·s].
        velocity: Of the fluid [m/s]: a vector, or `function(point, t)`. By default it is still.
        normal_drag, tangential_drag, added_mass: Cₙ, Cₜ and Cₐ.
        parts: Those of an assembly that are in the fluid; by default all.
    """

    density: Scalar
    viscosity: Scalar
    velocity: Any
    normal_drag: Scalar
    tangential_drag: Scalar
    added_mass: Scalar
    parts: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        density: ArrayLike = 1000.0,
        viscosity: ArrayLike = 1e-3,
        *,
        velocity: Any = None,
        normal_drag: ArrayLike = 1.1,
        tangential_drag: ArrayLike = 0.02,
        added_mass: ArrayLike = 1.0,
        parts: str | Sequence[str] | None = None,
    ) -> None:
        self.density, self.viscosity = (
            as_number("density", density),
            as_number("viscosity", viscosity),
        )
        self.normal_drag = as_number("normal_drag", normal_drag)
        self.tangential_drag = as_number("tangential_drag", tangential_drag)
        self.added_mass = as_number("added_mass", added_mass)
        self.velocity = None if velocity is None else checks.as_field("velocity", velocity)
        self.parts = checks.as_names("parts", parts)

    def _check_for(self, robot: Host) -> None:
        super()._check_for(robot)
        body_of(robot).check_parts("parts", self.parts)

    def _as_force(self, robot: Host) -> "_FluidForce":
        robot_body = solid_body_of(robot)
        frames, solids, anatomy = Places(), None, robot_body.anatomy()
        if anatomy.bodies:
            is_wet = anatomy.chosen(self.parts)[[body.part for body in anatomy.bodies]]
            centers, solids = map_alike(_Ellipsoid.of, [body.shapes for body in anatomy.bodies])
            frames, solids = anatomy.frames.shifted(Pose.shift(centers)), (solids, is_wet)
        acts_on, gravity = robot_body.segments_of(self.parts), robot_body.chain().gravity
        return _FluidForce(robot_body.skin(), acts_on, frames, solids, self, gravity)


class _Ellipsoid(NamedTuple):
    """A rigid body counts as the ellipsoid that has the second moments of its shapes."""

    volume: Scalar
    # vᵀ shadow v is the square of |v| times the area that the ellipsoid shows from that direction.
    shadow: Float[Array, "3 3"]

    @staticmethod
    def of(shapes: Sequence) -> tuple[Vector, "_Ellipsoid"]:
        """The centroid of the shapes, and their ellipsoid."""
        volume, moment, rotational = filled(shapes)
        center = moment / volume
        central = rotational - Inertia.of_body(volume, center, jnp.zeros((3, 3))).rotational
        a, b, c = 5 / volume * (central[np.diag_indices(3)].sum() / 2 * np.eye(3) - central)
        # That matrix has the squares of the semi-axes as eigenvalues. This is its adjugate.
        return center, _Ellipsoid(
            volume, np.pi**2 * jnp.stack([cross(b, c), cross(c, a), cross(a, b)])
        )


class _Relative(NamedTuple):
    """A frame's motion against the fluid, in that frame's own axes."""

    spin: Vector
    velocity: Vector
    acceleration: Vector  # the rate of that velocity, as the world sees it
    buoyancy: Vector  # per unit of displaced mass: the fluid's acceleration less gravity


@final
class _FluidForce(BodyForce):
    fluid: Fluid
    gravity: Vector

    @property
    def has_inertia(self) -> bool:
        return True

    def on_slice(self, moving: Moving, section: Slice, now: Instant) -> Wrench:
        """The law that `Fluid` states. A flat section has its own `breadth` in each direction."""
        fluid = self.fluid
        spin, v, acceleration, buoyancy = self._relative(moving, now.t)
        along, (a, b) = section.along, section.half_sizes
        across = lambda x: x - (x @ along) * along
        # Motion along y meets the section's size along z, and the other way round.
        radius = jnp.sqrt(jnp.where(a * b > 0, a * b, 1.0)) * (a * b > 0)
        breadth = jnp.stack([radius, b, a]) / jnp.where(radius > 0, radius, 1.0)
        v_along, v_across, axial_spin = v @ along, across(v), spin @ along

        pressure = fluid.normal_drag * norm(v_across) * across(breadth * v_across)
        skin = fluid.tangential_drag * np.pi * jnp.abs(v_along) * v_along * along
        quadratic = fluid.density * radius * (pressure + skin)

        slenderness = jnp.log(section.backbone_length / jnp.where(radius > 0, radius, 1.0))
        slenderness = jnp.maximum(slenderness, _LEAST_SLENDERNESS)
        resistance = 2 * v_across / (slenderness + 0.193) + v_along * along / (slenderness - 0.807)
        viscous = 2 * np.pi * fluid.viscosity * resistance

        # Kirchhoff's equations for the momentum that the fluid takes up.
        displaced = fluid.density * section.outer_area
        added_momentum = lambda x: fluid.added_mass * displaced * across(breadth**2 * across(x))
        inertial = added_momentum(acceleration - cross(spin, v)) + cross(spin, added_momentum(v))

        moment = (
            -cross(v, added_momentum(v))
            - 4 * np.pi * fluid.viscosity * radius**2 * axial_spin * along
        )
        return _in_world(moving, moment, displaced * buoyancy - quadratic - viscous - inertial)

    def on_frame(
        self, moving: Moving, frame_data: tuple[_Ellipsoid, Array], now: Instant
    ) -> Wrench:
        """A body's viscous drag, its added mass and the drag on its spin are those of a ball."""
        fluid = self.fluid
        spin, v, acceleration, buoyancy = self._relative(moving, now.t)
        (volume, shadow), is_wet = frame_data
        radius, square = (3 * volume / (4 * np.pi)) ** (1 / 3), v @ shadow @ v
        shadow_speed = jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1.0)), 0.0)
        drag = (
            fluid.density * fluid.normal_drag * shadow_speed / 2
            + 6 * np.pi * fluid.viscosity * radius
        )
        skin = 3 * np.pi**2 / 8 * fluid.density * fluid.tangential_drag * radius**5 * norm(spin)
        moment = -(skin + 8 * np.pi * fluid.viscosity * radius**3) * spin
        force = fluid.density * volume * (buoyancy - fluid.added_mass / 2 * acceleration) - drag * v
        return is_wet * _in_world(moving, moment, force)

    def _relative(self, moving: Moving, t: Scalar) -> _Relative:
        (R, point), spin, v = moving.pose, moving.twist[:3], moving.twist[3:]
        acceleration, buoyancy, flow = moving.acceleration, -self.gravity, self.fluid.velocity
        if flow is not None:
            at = lambda point, t: checks.field_at("velocity", as_uniform_field(flow), point, t)
            rate_along = lambda path: jax.jvp(at, (point, t), (path, jnp.ones_like(t)))[1]
            acceleration, buoyancy = (
                acceleration - rate_along(v),
                buoyancy + rate_along(at(point, t)),
            )
            v = v - at(point, t)
        return _Relative(spin @ R, v @ R, acceleration @ R, buoyancy @ R)


def _in_world(moving: Moving, moment: Vector, force: Vector) -> Wrench:
    return jnp.concatenate([moving.pose.rotation @ moment, moving.pose.rotation @ force])
