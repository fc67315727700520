"""Chains of joints and soft links whose strain varies along them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from soromox._base.checks import is_traced, to_device
from soromox.materials import Material
from soromox.mechanics.interface import (
    Chain,
    ConstantStrain,
    Coordinates,
    Inertia,
    Joint,
    Pose,
    Run,
    Scalar,
    Shape,
    Twist,
    VariableStrain,
    circle,
    cowper_circle,
    cowper_ellipse,
    cowper_rectangle,
    ellipse,
    gauss_legendre,
    in_circle,
    in_ellipse,
    in_rectangle,
    rectangle,
    strain_at,
)
from soromox.native.interface import joined, take
from soromox.systems.base._appearance import Appearance
from soromox.systems.base._methods import numerical
from soromox.systems.base._robot import SoftRobot
from soromox.systems.base._updates import check_params
from soromox.systems.description import _materials
from soromox.systems.description._chains import mounted_chain, rotational_scale
from soromox.systems.description._cross_sections import CrossSectionGeometry
from soromox.systems.description._distant_paths import warn_of_distant_paths
from soromox.systems.description._floating_base import as_floating, constructor_keywords
from soromox.systems.description._materials import RelaxationParams
from soromox.systems.gvs._long_segments import (
    has_matrices,
    long_links,
    split_any_segments,
    without_matrices,
)
from soromox.systems.gvs.params import DIMENSIONS, GVSParams
from soromox.systems.gvs.specs import GVSSegment
from soromox.systems.gvs.structures import GVSStructure, as_segments

__all__ = ["GVS"]


class GVS(SoftRobot):
    """A spatial chain of segments, each a joint and then a link with strain Φ(X) q + ξ_ref.

    q lists the coordinates of joint 0, link 0, joint 1, link 1, and so on. `from_segments` is the
    easiest way to build one.
    """

    material: Material | None  # None stands for `Linear()`
    relaxation: RelaxationParams | None
    structure: GVSStructure = eqx.field(static=True)

    _params_class: ClassVar[type] = GVSParams
    _is_one_rod: ClassVar[bool] = True

    def __init__(
        self,
        params: GVSParams,
        structure: GVSStructure,
        actuators: Any = None,
        passive_elements: Any = (),
    ) -> None:
        self.structure, self.material, self.relaxation = structure, None, None
        check_params(self, params)
        self._set_fields(params, int(structure._dofs.sum()), actuators, passive_elements)

    def __check_init__(self) -> None:
        if not is_traced(self.params):
            warn_of_distant_paths(self, self._outer_radii())

    @staticmethod
    def params_from_segments(
        segments: Sequence[GVSSegment],
        *,
        gravity: ArrayLike | None = None,
        base_pose: ArrayLike | None = None,
        quaternion_order: str | None = None,
        max_dof: int | None = None,
        max_num_gauss_points: int | None = None,
        scale_rotational_basis_by_length: bool = False,
    ) -> tuple[GVSParams, GVSStructure]:
        """Split segments into their numbers and their structure, as `from_segments` reads them."""
        return split_any_segments(
            as_segments("segments", segments),
            gravity,
            base_pose,
            quaternion_order,
            max_dof=max_dof,
            max_num_gauss_points=max_num_gauss_points,
            scale_rotational_basis_by_length=scale_rotational_basis_by_length,
        )

    @classmethod
    def from_segments(
        cls,
        segments: Sequence[GVSSegment],
        *,
        gravity: ArrayLike | None = None,
        base_pose: ArrayLike | None = None,
        quaternion_order: str | None = None,
        max_dof: int | None = None,
        max_num_gauss_points: int | None = None,
        scale_rotational_basis_by_length: bool = False,
        **kwargs: Any,
    ) -> Self:
        """A robot of these segments. `kwargs`, such as `actuators`, go to the constructor.

        `base_pose` is `[qw, qx, qy, qz, x, y, z]`. With `quaternion_order="xyzw"` it is
        `[qx, qy, qz, qw, x, y, z]` instead. If the segments use keywords of SoRoMoX 0.5, such as
        `length` or `strain_selector`, a pose needs that order, or else `"wxyz"`.

        With `floating_base=True` the result is the assembly that `floating()` gives.
        """
        segments, is_floating = as_segments("segments", segments), False
        if cls is GVS or long_links(segments):  # A user's subclass may have keywords of its own.
            kwargs, is_floating = constructor_keywords(**kwargs)
        params, structure = cls.params_from_segments(
            [without_matrices(x) for x in segments] if has_matrices(segments) else segments,
            gravity=gravity,
            base_pose=None if is_floating else base_pose,
            quaternion_order=quaternion_order,
            max_dof=max_dof,
            max_num_gauss_points=max_num_gauss_points,
            scale_rotational_basis_by_length=scale_rotational_basis_by_length,
        )
        robot = cls(params, structure, **kwargs)
        if has_matrices(segments):
            from soromox.systems.description._link_matrices import with_gvs_matrices

            robot = with_gvs_matrices(robot, long_links(segments))
        return as_floating(robot, base_pose, quaternion_order) if is_floating else robot  # type: ignore[return-value]

    def update_link_params(self, **updates: Any) -> Self:
        """The same robot with these fields of `params.link` changed."""
        return self.update_params(link=self.params.link.replace(**updates))

    def with_material(self, material: Material) -> Self:
        """The same robot, made of one of `soromox.materials`. Its moduli stay as they are."""
        return _materials.with_material(self, material)

    def with_relaxation(self, strengths: ArrayLike, times: ArrayLike) -> Self:
        """The same robot in a material that creeps, as `PCS.with_relaxation` describes."""
        return _materials.with_relaxation(self, strengths, times)

    @property
    def num_segments(self) -> int:
        return len(self.structure.segments)

    @property
    def max_dof(self) -> int:
        return self.structure._padding

    @property
    def num_padded_dofs(self) -> int:
        """The number of coordinates if every joint and every link had `max_dof` of them."""
        return 2 * self.num_segments * self.max_dof

    @property
    def max_num_gauss_points(self) -> int:
        counts = (segment._num_nodes for segment in self.structure.segments)
        return self.structure.max_num_gauss_points or max(counts)

    @property
    def dofs_per_segment(self) -> Int[Array, "segment 2"]:
        """The number of coordinates of each joint and of each link."""
        return to_device(self.structure._dofs)

    @property
    def segment_length(self) -> Float[Array, " segment"]:
        return self.params.link.length

    @property
    def segment_end_positions(self) -> Float[Array, " segment+1"]:
        """The arc length at each segment boundary, from 0."""
        return jnp.cumsum(jnp.append(0.0, self.segment_length))

    @numerical
    def strain(self, q: Coordinates, s: Scalar) -> Twist:
        """`[κx, κy, κz, σx, σy, σz]` at `s`, the reference included."""
        return strain_at(self._body().chain(), q, s)

    def cross_section_geometry(self, q: Coordinates, s: Scalar) -> tuple[Int[Array, ""], Array]:
        """The shape at `s` and its outer dimensions.

        Under tracing, a robot that mixes circles with other shapes gives a radius twice.
        """
        tag, dimensions = self._section_outline(q, s)
        if (
            len(dimensions) == 2
            and not is_traced(tag)
            and tag.item() == CrossSectionGeometry.CIRCULAR
        ):
            return tag, dimensions[:1]
        return tag, dimensions

    @numerical
    def _section_outline(self, q: Coordinates, s: Scalar) -> tuple[Int[Array, ""], Array]:
        segment, X = self._body().chain().place(s)
        shapes = [segment.link.cross_section_geometry for segment in self.structure.segments]
        width = max(len(DIMENSIONS[shape]) for shape in shapes)
        dimensions = jnp.zeros(width)
        for shape in sorted(set(shapes)):
            sizes = jnp.stack(self._dimensions(shape, segment, X))
            dimensions = jnp.where(jnp.asarray(shapes)[segment] == shape, sizes, dimensions)
        return jnp.asarray(shapes, np.int32)[segment], dimensions

    def _section_kinds(self) -> tuple[str, ...]:
        kinds = {
            CrossSectionGeometry.RECTANGULAR: "rectangle",
            CrossSectionGeometry.ELLIPTICAL: "ellipse",
        }
        links = [segment.link for segment in self.structure.segments]
        return tuple(kinds.get(link.cross_section_geometry, "circle") for link in links)

    def _outer_radii(self) -> Float[np.ndarray, " segment"]:
        """Half the greatest dimension of each link's section [m], from concrete params."""
        radii = []
        for index, segment in enumerate(self.structure.segments):
            shape = segment.link.cross_section_geometry
            names = [f"{name}_{end}" for name in DIMENSIONS[shape] for end in ("initial", "final")]
            greatest = max(np.asarray(getattr(self.params.link, name))[index] for name in names)
            radii.append(greatest / 2 if shape == CrossSectionGeometry.RECTANGULAR else greatest)
        return np.array(radii)

    def _fixed_sizes(self, params: GVSParams) -> dict[str, int]:
        padding = params.joint_stiffness.shape[-1]
        return {"segments": len(params.link.length), "rows of `joint_stiffness`": padding}

    def _appearance(self) -> Appearance:
        return Appearance(
            jointed_segments=tuple(np.flatnonzero(self.structure._dofs[:, 0]).tolist())
        )

    def _describe(self) -> Chain:
        chain = mounted_chain(self, *self._runs(), clamps=True)
        return _materials.with_continua(chain, self, self._section_stiffness)

    def _runs(self) -> Iterator[Run]:
        """Each movable joint, and each stretch of like links that are welded together."""
        segments, dofs = self.structure.segments, self.structure._dofs
        starts = (np.cumsum(dofs) - dofs.ravel()).reshape(dofs.shape)
        slots = lambda i, part: tuple(range(starts[i, part], starts[i, part] + dofs[i, part]))
        joints_so_far = np.cumsum(dofs[:, 0])
        kind = lambda i: (
            joints_so_far[i],
            segments[i].basis._basis_functions,
            segments[i]._num_nodes,
        )
        for _, group in itertools.groupby(range(len(segments)), kind):
            links = list(group)
            if dofs[links[0], 0]:
                yield self._joint(links[0], slots(links[0], 0))
            yield self._links(links, tuple(slots(i, 1) for i in links))

    def _joint(self, index: int, coordinates: tuple[int, ...]) -> Run:
        joint, k = self.structure.segments[index].joint, len(coordinates)
        return Run(
            Joint(jnp.asarray(joint._screws[None]), jnp.zeros((1, 3)), joint._tumbles),
            Pose.shift(np.zeros((1, 3))),
            inertia=None,
            stiffness=self.params.joint_stiffness[index, None, :k, :k],
            damping=jnp.zeros((1, k, k)),
            coordinates=(coordinates,),
            segments=(index,),
            spans_segment=False,
        )

    def _links(self, links: list[int], coordinates: tuple[tuple[int, ...], ...]) -> Run:
        first, own = self.structure.segments[links[0]], slice(links[0], links[-1] + 1)
        basis, nodes = first.basis._basis_functions, first._num_nodes
        L, reference = self.segment_length[own], self.params.reference_strain[own]
        scale = rotational_scale(L, self.structure.scale_rotational_basis_by_length)
        shape: Shape
        variation = take(self.params.reference_variation, links)
        if any(basis.orders) or variation is not None:
            shape = VariableStrain(
                L, reference, scale=scale, functions=basis, num_nodes=nodes, variation=variation
            )
        else:  # one exponential then equals all the Magnus steps
            matrix = scale[:, :, None] * basis(0.0)
            shape = ConstantStrain(L, reference, matrix=matrix, num_nodes=nodes)
        X, weights = gauss_legendre(nodes)
        shares = (L[:, None] * weights)[:, :, None]
        inertia, stiffness, damping = (shares * x for x in self._diagonals(links, X))
        return Run(
            shape,
            Pose.shift(np.zeros((len(links), 3))),
            Inertia.of_sections(inertia),
            basis.gram(X, stiffness * scale[:, None] ** 2),
            basis.gram(X, damping * scale[:, None] ** 2),
            coordinates=coordinates,
            segments=tuple(links),
        )

    def _section_stiffness(self, run: Run) -> Float[Array, "link node 6"]:
        nodes = self.structure.segments[run.segments[0]]._num_nodes
        return self._diagonals(run.segments, gauss_legendre(nodes)[0])[1]

    def _sampled_sections(self) -> tuple[Array, Array, Array, Array]:
        """Of round links: the radius, and the three `_diagonals`, at five even fractions."""
        links, X = np.arange(self.num_segments), np.linspace(0, 1, 5)
        (radii,) = self._dimensions(CrossSectionGeometry.CIRCULAR, links[:, None], X)
        return radii, *self._diagonals(links.tolist(), X)

    def _hollow_segments(self) -> tuple[bool, ...]:
        return tuple(segment.link.hollow for segment in self.structure.segments)

    def _section_areas(self, radii: Float[Array, "segment 2"]) -> Float[Array, "segment 3"]:
        inertia = self._diagonals(range(self.num_segments), np.array([0, 0.5, 1]))[0]
        return inertia[..., 3] / self.params.link.density[:, None]

    @property
    def _num_auxiliary(self) -> int:
        if self.relaxation is None:
            return super()._num_auxiliary
        of_links = int(self.structure._dofs[:, 1].sum())
        return super()._num_auxiliary + of_links * _materials.count_terms(self.relaxation)

    def _diagonals(self, links: Sequence[int], X: np.ndarray) -> tuple[Array, Array, Array]:
        """Inertia, stiffness and damping per length, each (link, X, 6)."""
        alike = itertools.groupby(links, lambda i: self.structure.segments[i].link)
        return joined([self._diagonals_of_kind(np.array(list(group)), X) for _, group in alike])

    def _diagonals_of_kind(self, links: np.ndarray, X: np.ndarray) -> tuple[Array, Array, Array]:
        p, kind, own = self.params.link, self.structure.segments[links[0]].link, links[:, None]
        shape = kind.cross_section_geometry
        sizes, E, nu = self._dimensions(shape, own, X), p.young_modulus[own], p.poisson_ratio[own]
        wall = p.wall_thickness[own] if kind.hollow else None
        if shape == CrossSectionGeometry.CIRCULAR:
            section = circle(sizes[0], 0.0 if wall is None else sizes[0] - wall)
            cowper = lambda: cowper_circle(nu, 0.0 if wall is None else 1 - wall / sizes[0])
        elif shape == CrossSectionGeometry.RECTANGULAR:
            section = rectangle(sizes[0], sizes[1], wall)
            cowper = lambda: cowper_rectangle(nu, sizes[0], sizes[1], wall)
        else:
            section = ellipse(sizes[0], sizes[1])
            cowper = lambda: cowper_ellipse(nu, sizes[0], sizes[1])
        along_y, along_z = cowper() if kind.cowper else (1.0, 1.0)
        factor = 1.0 if p.shear_factor is None else p.shear_factor[own]
        elastic = section.without_warping() if kind.torsion == "polar" else section
        viscous = section if kind.torsion == "saint_venant" else section.without_warping()
        return (
            section.inertia(p.density[own]),
            elastic.stiffness(E, E / (2 * (1 + nu)), (factor * along_y, factor * along_z)),
            viscous.damping(p.damping_coefficient[own]),
        )

    def _largest_stresses(self, wrench: Float[Array, "6"], s: Scalar) -> Float[Array, "2"]:
        link, X = self._body().chain().place(s)

        def of_kind(shape: CrossSectionGeometry, is_hollow: bool, link: Array) -> Float[Array, "2"]:
            sizes = self._dimensions(shape, link, X)
            wall = self.params.link.wall_thickness[link] if is_hollow else None
            if shape == CrossSectionGeometry.CIRCULAR:
                return in_circle(wrench, sizes[0], 0.0 if wall is None else sizes[0] - wall)
            if shape == CrossSectionGeometry.RECTANGULAR:
                return in_rectangle(wrench, sizes[0], sizes[1], wall)
            return in_ellipse(wrench, sizes[0], sizes[1])

        kinds = [(x.link.cross_section_geometry, x.link.hollow) for x in self.structure.segments]
        stresses = jnp.zeros(2)
        for kind in dict.fromkeys(kinds):
            is_of_kind = jnp.array([own == kind for own in kinds])[link]
            # A link of another kind lacks these sizes, which would spoil the derivatives.
            stand_in = jnp.where(is_of_kind, link, kinds.index(kind))
            stresses += jnp.where(is_of_kind, of_kind(*kind, stand_in), 0.0)
        return stresses

    def _dimensions(
        self, shape: CrossSectionGeometry, link: ArrayLike, X: ArrayLike
    ) -> list[Array]:
        end = lambda name: getattr(self.params.link, name)[link]
        return [
            end(f"{name}_initial") + X * (end(f"{name}_final") - end(f"{name}_initial"))
            for name in DIMENSIONS[shape]
        ]
