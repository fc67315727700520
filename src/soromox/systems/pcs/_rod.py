"""Rods of piecewise constant strain, in space and in a plane."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from soromox._base.checks import as_shaped, is_traced
from soromox.geometry import se2, se3
from soromox.materials import Material
from soromox.mechanics.interface import (
    PLANAR,
    Asymmetry,
    Chain,
    Coordinates,
    Inertia,
    Pose,
    Scalar,
    Section,
    circle,
    gauss_legendre,
    in_circle,
)
from soromox.systems.base._methods import numerical
from soromox.systems.base._robot import SoftRobot
from soromox.systems.base._updates import check_params
from soromox.systems.description import _materials
from soromox.systems.description._chains import (
    constant_strain_run,
    mounted_chain,
    rotational_scale,
    scatter,
    spatial,
)
from soromox.systems.description._cross_sections import circle_at
from soromox.systems.description._distant_paths import warn_of_distant_paths
from soromox.systems.description._fields import check_num_dofs, selection
from soromox.systems.description._floating_base import as_floating, constructor_keywords
from soromox.systems.description._materials import RelaxationParams
from soromox.systems.description._nearest_shape import (
    TOLERANCE,
    Miss,
    checked_shape,
    nearest_twists,
)
from soromox.systems.description._quaternion_order import (
    as_quaternion_order,
    marked_scalar_last,
    scalar_first,
)
from soromox.systems.gvs._long_links import LongLinkSpec
from soromox.systems.pcs._from_links import params_can_hold, params_of_links
from soromox.systems.pcs.params import ISupportParams, PCSParams, PlanarPCSParams
from soromox.systems.pcs.structures import ISupportStructure, PCSStructure, PlanarPCSStructure

__all__ = ["PCS", "ConstantStrainRod", "PlanarPCS"]

Blocks = Float[Array, "segment 6 6"]


class ConstantStrainRod(SoftRobot):
    """Segments with the strains ξ = B q + ξ_ref, where B selects and scales the active ones."""

    material: Material | None  # None stands for `Linear()`
    relaxation: RelaxationParams | None
    structure: Any = eqx.field(static=True)

    _is_one_rod: ClassVar[bool] = True

    def _build(self, params: Any, structure: Any, actuators: Any, passive_elements: Any) -> None:
        self.structure, self.material, self.relaxation = structure, None, None
        check_params(self, params)
        self.params = params
        num_dofs = int(self._active.sum())
        check_num_dofs(num_dofs)
        self._set_fields(params, num_dofs, actuators, passive_elements)

    def __check_init__(self) -> None:
        if not is_traced(self.params):
            warn_of_distant_paths(self, np.asarray(self._segments.radius))

    @classmethod
    def from_links(
        cls,
        links: Sequence[LongLinkSpec],
        *,
        structure: PCSStructure | PlanarPCSStructure | None = None,
        gravity: ArrayLike | None = None,
        base_pose: ArrayLike | None = None,
        quaternion_order: str = "xyzw",
        **kwargs: Any,
    ) -> Self:
        """A rod with one segment for each `LinkSpec.circular(length=..., radius=..., ...)`.

        As in SoRoMoX 0.5, a spatial `base_pose` is `[qx, qy, qz, qw, x, y, z]`, with the scalar
        LAST. With `quaternion_order="wxyz"` it is first. A planar pose is `[theta, x, y]`.

        With `floating_base=True` the result is the assembly that `floating()` gives. Other
        `kwargs`, such as `actuators`, go to the constructor.
        """
        if issubclass(cls._params_class, ISupportParams):
            raise TypeError(
                "Links do not describe chambers. Build an `ISupport` from `ISupportParams`."
            )
        kwargs, is_floating = constructor_keywords(**kwargs)
        is_planar, order = issubclass(cls, PlanarPCS), as_quaternion_order(quaternion_order)
        pose = None if is_floating else base_pose
        if order == "xyzw" and not is_planar:
            pose = scalar_first(pose, order)
            structure = marked_scalar_last(PCSStructure() if structure is None else structure)
        robot = cls(params_of_links(links, is_planar, gravity, pose), structure, **kwargs)  # type: ignore
        if not params_can_hold(links):
            from soromox.systems.description._link_matrices import with_pcs_matrices

            robot = with_pcs_matrices(robot, links)
        return as_floating(robot, base_pose, order) if is_floating else robot  # type: ignore[return-value]

    def with_material(self, material: Material) -> Self:
        """The same robot, made of one of `soromox.materials`. Its moduli stay as they are."""
        return _materials.with_material(self, material)

    def with_relaxation(self, strengths: ArrayLike, times: ArrayLike) -> Self:
        """The same robot, in a material that creeps.

        After a step in strain, the elastic force is its lasting value times 1 + Σ gᵢ exp(−t/τᵢ),
        with the `strengths` g and the `times` τ [s]. The moduli are the lasting ones. Each term
        adds a state for each coordinate of the rod, which is zero once the rod has relaxed.
        """
        return _materials.with_relaxation(self, strengths, times)

    @property
    def segment_length(self) -> Float[Array, " segment"]:
        return self.params.length

    @property
    def L(self) -> Float[Array, " segment"]:
        """`segment_length`."""
        return self.segment_length

    @property
    def L_cum(self) -> Float[Array, " segment+1"]:
        """The arc length at each segment boundary, from 0."""
        return jnp.cumsum(jnp.append(0.0, self.segment_length))

    @property
    def num_segments(self) -> int:
        return self.params.length.shape[-1]

    @property
    def num_strains(self) -> int:
        return self._active.size

    @property
    def num_active_strains(self) -> int:
        return self.num_dofs

    @numerical
    def strain(self, q: Coordinates, s: Scalar | None = None) -> Float[Array, " strain"]:
        """The strains at `s`, active or not. Without it, those of all segments from base to tip."""
        strains = self._scale() * scatter(q, self._active) + self._reference()
        return strains.ravel() if s is None else strains[self._body().chain().place(s)[0]]

    @numerical
    def cross_section_geometry(self, q: Coordinates, s: Scalar) -> tuple[Int[Array, ""], Array]:
        return circle_at(self._body().chain(), s, self._segments.radius)

    @property
    def _segments(self) -> Any:
        """Params with one entry per constant-strain segment."""
        return self.params

    @property
    def _active(self) -> Bool[np.ndarray, "segment d"]:
        d = self.params._strains_per_segment
        return selection(self.structure.strain_selector, self.num_segments, d)

    def _fixed_sizes(self, params: Any) -> dict[str, int]:
        return {"segments": len(params.length)}

    def _section(self) -> Section:
        radius, wall = self._segments.radius, self._segments.wall_thickness
        return circle(radius, 0.0 if wall is None else radius - wall)

    def _largest_stresses(self, wrench: Float[Array, "6"], s: Scalar) -> Float[Array, "2"]:
        p, segment = self._segments, self._body().chain().place(s)[0]
        bore = jnp.zeros_like(p.radius) if p.wall_thickness is None else p.radius - p.wall_thickness
        return in_circle(wrench, p.radius[segment], bore[segment])

    def _asymmetry(self) -> Asymmetry | None:
        """None for sections that are centred on the backbone, with y and z as principal axes."""
        return None

    def _stiffness(self) -> Float[Array, "segment 6"]:
        p = self._segments
        factor = 1.0 if p.shear_factor is None else p.shear_factor
        return self._section().stiffness(p.young_modulus, p.shear_modulus, (factor, factor))

    @property
    def _num_auxiliary(self) -> int:
        return super()._num_auxiliary + self.num_dofs * _materials.count_terms(self.relaxation)

    def _section_areas(self, radii: Float[Array, "segment 2"]) -> Float[Array, "segment 3"]:
        return jnp.tile(self._section().area[:, None], 3)

    def _sampled_sections(self) -> tuple[Array, Array, Array, Array]:
        """The radius, and the inertia, stiffness and damping per length: (segment, 1, ...)."""
        p, section = self._segments, self._section()
        if p.damping_matrix is None:
            damping = section.damping(p.material_damping_coefficient)
        else:
            damping = jnp.diag(p.damping_matrix).reshape(-1, 6) / p.length[:, None]
        tables = p.radius, section.inertia(p.density), self._stiffness(), damping
        return tuple(table[:, None] for table in tables)  # type: ignore[return-value]

    def _hollow_segments(self) -> tuple[bool, ...]:
        return (self._segments.wall_thickness is not None,) * len(self.segment_length)

    def _reference(self) -> Float[Array, "segment d"]:
        return self._segments.reference_strain.reshape(self._active.shape)

    def _scale(self) -> Float[Array, "segment d"]:
        scale = rotational_scale(self.L, self.structure.scale_rotational_basis_by_length)
        return scale[:, PLANAR] if self.is_planar else scale

    def _coordinates_of(self, twists: Float[Array, "segment d"]) -> Coordinates:
        """B⁺ (ξ − ξ_ref), from each segment's ξ L."""
        return ((twists / self.L[:, None] - self._reference()) / self._scale())[self._active]

    def _nearest_shape(self, tips: Float[Array, "segment 4 4"]) -> tuple[Coordinates, Miss]:
        """For poses in the frame of the base."""
        active, rest = self._active, self._reference() * self.L[:, None]
        if self.is_planar:
            active, rest = np.pad(active, ((0, 0), (2, 1))), spatial(rest)
        twists, miss = nearest_twists(tips, rest, active, self.L)
        return self._coordinates_of(twists[:, PLANAR] if self.is_planar else twists), miss

    def _matrix_damping(self) -> tuple[Blocks, Float[Array, "dof dof"] | None]:
        """`damping_matrix`, as blocks on each segment's strains and a rest that couples them."""
        index, scale = np.flatnonzero(self._active), self._scale()[self._active]
        D = self.params.damping_matrix[index][:, index] * jnp.outer(scale, scale)
        return jnp.zeros((self.num_segments, 6, 6)), D

    def _describe(self) -> Chain:
        p, section, structure = self._segments, self._section(), self.structure
        L, active, reference = p.length, self._active, self._reference()
        if self.is_planar:
            active, reference = np.pad(active, ((0, 0), (2, 1))), spatial(reference)
        blocks = lambda diagonal: (L[:, None] * diagonal)[:, :, None] * np.eye(6)
        if p.damping_matrix is None:
            damping, coupled = blocks(section.damping(p.material_damping_coefficient)), None
        else:
            damping, coupled = self._matrix_damping()
        weights = gauss_legendre(structure.num_gauss_points)[1]
        inertia = Inertia.of_sections(section.inertia(p.density * L)[:, None] * weights[:, None])
        stiffness = blocks(self._stiffness())
        if (asymmetry := self._asymmetry()) is not None:
            # With this root, a tube beside the backbone twists about its own axis at any factor.
            shear_factor = 1.0 if p.shear_factor is None else jnp.sqrt(p.shear_factor)
            stiffness += asymmetry.coupling(L * p.young_modulus, L * shear_factor * p.shear_modulus)
            if p.damping_matrix is None:
                viscosity = L * p.material_damping_coefficient
                damping += asymmetry.coupling(3 * viscosity, viscosity)
            inertia = _with_asymmetry(inertia, asymmetry, (p.density * L)[:, None] * weights)
        run = constant_strain_run(
            active,
            length=L,
            reference=reference,
            scale=rotational_scale(L, structure.scale_rotational_basis_by_length),
            num_nodes=structure.num_gauss_points,
            inertia=inertia,
            stiffness=stiffness,
            damping=damping,
        )
        chain = mounted_chain(self, run, coupled_damping=coupled)
        return _materials.with_continua(chain, self, lambda _: self._stiffness()[:, None])


def _with_asymmetry(
    inertia: Inertia, asymmetry: Asymmetry, mass_per_area: Float[Array, "segment node"]
) -> Inertia:
    """The masses of the nodes, with their first moments and products of inertia."""
    y, z, yz = (mass_per_area * moment[:, None] for moment in asymmetry)
    rotational = inertia.rotational.at[..., [1, 2], [2, 1]].set(-yz[..., None])
    return Inertia(inertia.mass, jnp.stack([jnp.zeros_like(y), y, z], axis=-1), rotational)


class PCS(ConstantStrainRod):
    """A spatial rod whose segments each have the constant strain `[κx, κy, κz, σx, σy, σz]`.

    q is the deviation of the active strains from their reference. Without `actuators`, the input is
    the generalized force itself.
    """

    _params_class: ClassVar[type] = PCSParams

    def __init__(
        self,
        params: PCSParams,
        structure: PCSStructure | None = None,
        actuators: Any = None,
        passive_elements: Any = (),
    ) -> None:
        if isinstance(params, ISupportParams):
            raise TypeError("`params` must be PCSParams; ISupportParams are for `ISupport`.")
        if isinstance(structure, ISupportStructure):
            raise TypeError(
                "`structure` must be a PCSStructure; an ISupportStructure is for `ISupport`."
            )
        self._build(
            params, PCSStructure() if structure is None else structure, actuators, passive_elements
        )

    def inverse_kinematics(
        self, g_tips: Float[ArrayLike, "segment 4 4"], *, tolerance: ArrayLike = TOLERANCE
    ) -> Coordinates:
        """q from the world poses of the segment ends.

        With all strains on, the shape has exactly these poses, and each segment turns by at most
        π. Otherwise it is the nearest shape as a whole. It is an error if that misses a position
        by over `tolerance` times the robot's length, or an angle by over ten times `tolerance`.
        """
        q, miss = PCS._shape_through(self, g_tips)  # Binding the method would cost 7 µs.
        return q if miss is None else checked_shape(q, miss, tolerance)

    @numerical
    def _shape_through(self, g_tips: ArrayLike) -> tuple[Coordinates, Miss | None]:
        tips = as_shaped("g_tips", g_tips, (self.num_segments, 4, 4), "one pose per segment")
        if not self._active.all():
            return self._nearest_shape(se3.inverse(self.base_transform) @ tips)
        starts = jnp.concatenate([self.base_transform[None], tips[:-1]])
        twists = jax.vmap(lambda a, b: se3.log(se3.inverse(a) @ b))(starts, tips)
        return self._coordinates_of(twists), None


class PlanarPCS(ConstantStrainRod):
    """A rod in the xy plane whose segments each have the constant strain `[κz, σx, σy]`.

    q is the deviation of the active strains from their reference. Without `actuators`, the input is
    the generalized force itself.
    """

    _params_class: ClassVar[type] = PlanarPCSParams

    def __init__(
        self,
        params: PlanarPCSParams,
        structure: PlanarPCSStructure | None = None,
        actuators: Any = None,
        passive_elements: Any = (),
    ) -> None:
        structure = PlanarPCSStructure() if structure is None else structure
        self._build(params, structure, actuators, passive_elements)

    def inverse_kinematics(
        self, chi_tips: Float[ArrayLike, "segment 3"], *, tolerance: ArrayLike = TOLERANCE
    ) -> Coordinates:
        """q from `[θ, x, y]` of the segment ends. Each segment must turn by less than 2π.

        With strains switched off it is the nearest shape, as in `PCS.inverse_kinematics`.
        """
        q, miss = PlanarPCS._shape_through(self, chi_tips)
        return q if miss is None else checked_shape(q, miss, tolerance)

    @numerical
    def _shape_through(self, chi_tips: ArrayLike) -> tuple[Coordinates, Miss | None]:
        tips = as_shaped("chi_tips", chi_tips, (self.num_segments, 3), "one pose per segment")
        if not self._active.all():
            from_world = Pose.from_planar(self.base_pose).inverse()
            in_base = lambda tip: (from_world @ Pose.from_planar(tip)).matrix()
            return self._nearest_shape(jax.vmap(in_base)(tips))
        starts = jnp.vstack([self.base_pose, tips[:-1]])
        return self._coordinates_of(jax.vmap(se2.twist_between)(starts, tips)), None
