"""The params and the structure of one rod on another mesh. All of it works on traced params."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from soromox._base.checks import as_float, is_traced
from soromox._base.params import assemble, copy_with
from soromox.mechanics.interface import StrainBasis, between_samples
from soromox.systems.description._cross_sections import CrossSectionGeometry
from soromox.systems.description._fields import (
    MAX_GAUSS_POINTS,
    ample_gauss_points,
    check_num_dofs,
    selection,
    with_array_module,
)
from soromox.systems.gvs import GVS
from soromox.systems.gvs.params import DIMENSIONS, GVSLinkParams, GVSParams
from soromox.systems.gvs.structures import (
    GVSJointStructure,
    GVSLinkStructure,
    GVSSegmentStructure,
    GVSStrainBasisStructure,
    GVSStructure,
)
from soromox.systems.pcs import PCS, ISupport
from soromox.systems.pcs._rod import ConstantStrainRod
from soromox.systems.refinement._mesh import Mesh, Piece, count_dofs

__all__ = ["Rod", "can_vary", "joint_dofs", "mesh_of", "on_mesh"]

Rod = ConstantStrainRod | GVS

_PER_SEGMENT = (
    *("radius", "density", "young_modulus", "shear_modulus"),
    *("material_damping_coefficient", "wall_thickness", "shear_factor"),
)
_FEWEST_GAUSS_POINTS = 5  # that a GVS link may have
_REST_SAMPLES = 65  # of a piece's rest strain, where that is more than one cubic
_RUBBER = 0.5  # the greatest Poisson's ratio
_ROUNDING = 1e-6  # By this much, a shear modulus of E / 3 may seem to give a greater one.


def mesh_of(rod: Rod) -> Mesh:
    """The mesh that it has, with one piece for each segment."""
    if isinstance(rod, GVS):
        bases = [segment.basis._basis_functions for segment in rod.structure.segments]
    else:
        active = np.pad(rod._active, ((0, 0), (2, 1))) if rod.is_planar else rod._active
        bases = [StrainBasis("legendre", tuple(0 if x else None for x in row)) for row in active]
    return tuple(Piece(index, 0.0, 1.0, basis) for index, basis in enumerate(bases))


def joint_dofs(rod: Rod) -> list[int]:
    """The number of coordinates that come before those of each segment's strains."""
    return rod.structure._dofs[:, 0].tolist() if isinstance(rod, GVS) else [0] * rod.num_segments


def can_vary(rod: Rod, for_statics: bool = False) -> bool:
    """Whether its pieces may have orders above zero, for which a PCS has to become a GVS.

    A GVS has no damping matrix, and refuses a shear modulus below E / 3. Neither matters to a rod
    that serves only `for_statics` and its frequencies, and that no user sees.
    """
    if type(rod) is not PCS:
        return isinstance(rod, GVS)
    if for_statics:
        return True
    E, G = np.asarray(rod.params.young_modulus), np.asarray(rod.params.shear_modulus)
    return rod.params.damping_matrix is None and bool(np.all(E / (2 * G) - 1 < _RUBBER + _ROUNDING))


def on_mesh(rod: Rod, mesh: Mesh) -> Rod:
    """The rod's body on this mesh. Its actuators and passive elements are still the old ones."""
    num_dofs = count_dofs(mesh) + sum(joint_dofs(rod))
    check_num_dofs(num_dofs, "The number of coordinates on the finer mesh")
    if isinstance(rod, PCS) and any(max(piece.orders) > 0 for piece in mesh):
        rod = _as_gvs(rod)
    if isinstance(rod, GVS):
        params, structure = _gvs_on(rod, mesh)
    else:
        params, structure = (_isupport_on if isinstance(rod, ISupport) else _pcs_on)(rod, mesh)
    return copy_with(rod, params=params, structure=structure, num_dofs=num_dofs)


def _parents_and_widths(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    return np.array([x.segment for x in mesh]), np.array([x.width for x in mesh])


def _with_numbers(params: Any, **fields: Any) -> Any:
    stored = {name: None if x is None else as_float(name, x) for name, x in fields.items()}
    return copy_with(params, **stored)


def _inherited(value: Any, parents: np.ndarray) -> Any:
    """A value for each piece. None, and one number for all segments, stay as they are."""
    return value[parents] if np.ndim(value) else value


def _selector_on(rod: ConstantStrainRod, parents: np.ndarray) -> np.ndarray | None:
    if (selector := rod.structure.strain_selector) is None:
        return None
    return selection(selector, *rod._active.shape)[parents]


def _pcs_on(rod: Any, mesh: Mesh) -> tuple[Any, Any]:
    (_, p), (parents, widths) = with_array_module(rod.params), _parents_and_widths(mesh)
    fields = {name: _inherited(getattr(p, name), parents) for name in _PER_SEGMENT}
    reference = p.reference_strain.reshape(rod._active.shape)[parents]
    fields["reference_strain"] = reference if p.reference_strain.ndim == 2 else reference.ravel()
    if p.damping_matrix is not None:
        fields["damping_matrix"] = _damping_on(p.damping_matrix, parents, widths)
    params = _with_numbers(rod.params, length=p.length[parents] * widths, **fields)
    return params, dataclasses.replace(rod.structure, strain_selector=_selector_on(rod, parents))


def _damping_on(matrix: Any, parents: np.ndarray, widths: np.ndarray) -> Any:
    """A segment's own damping is shared out by length. Two segments couple by their mean rates."""
    count = parents[-1] + 1
    d = len(matrix) // count
    shares = np.where(parents[:, None] == parents, np.diag(widths), np.outer(widths, widths))
    blocks = matrix.reshape(count, d, count, d)[parents][:, :, parents]
    return (blocks * shares[:, None, :, None]).reshape(d * len(parents), -1)


def _isupport_on(rod: Any, mesh: Mesh) -> tuple[Any, Any]:
    """Its params describe the physical segments, so only the pieces within those change."""
    parents, widths = _parents_and_widths(mesh)
    modules = rod._arm_pieces[1][parents]
    is_soft = modules >= 0
    structure = dataclasses.replace(
        rod.structure,
        pcs_segment_counts=np.bincount(modules[is_soft]),
        strain_selector=_selector_on(rod, parents),
    )
    is_even = all(np.ptp(widths[modules == module]) < 1e-12 for module in set(modules[is_soft]))
    if is_even and rod.params.pcs_segment_lengths is None:
        return rod.params, structure
    lengths = (rod._piece_lengths()[parents] * widths)[is_soft]
    return _with_numbers(rod.params, pcs_segment_lengths=lengths), structure


def _as_gvs(rod: PCS) -> GVS:
    """The same rod and mesh in the other family."""
    (xp, p), count = with_array_module(rod.params), rod.num_segments
    each = lambda value: None if value is None else xp.broadcast_to(value, (count,))
    ratio = p.young_modulus / (2 * p.shear_modulus) - 1
    if not is_traced(ratio):
        ratio = np.where(np.abs(ratio - _RUBBER) < _ROUNDING, np.minimum(ratio, _RUBBER), ratio)
    viscosity = p.material_damping_coefficient
    fields: dict[str, Any] = dict(
        dict.fromkeys((x.name for x in dataclasses.fields(GVSLinkParams)), np.zeros(count)),
        length=p.length,
        young_modulus=p.young_modulus,
        poisson_ratio=ratio,
        density=p.density,
        damping_coefficient=each(0.0 if viscosity is None else viscosity),
        radius_initial=p.radius,
        radius_final=p.radius,
        wall_thickness=each(p.wall_thickness),
        shear_factor=each(p.shear_factor),
    )
    params = assemble(
        GVSParams,
        link=assemble(GVSLinkParams, **fields),
        reference_strain=p.reference_strain.reshape(count, 6),
        joint_stiffness=np.zeros((count, 0, 0)),
        reference_variation=None,
        base_pose=rod.params.base_pose,
        gravity=rod.params.gravity,
    )
    link = GVSLinkStructure(CrossSectionGeometry.CIRCULAR, hollow=p.wall_thickness is not None)
    nodes = max(_FEWEST_GAUSS_POINTS, rod.structure.num_gauss_points)
    weld = GVSJointStructure("fixed")
    structure = GVSStructure(
        tuple(GVSSegmentStructure(link, weld, _basis_of(x), nodes) for x in mesh_of(rod)),
        scale_rotational_basis_by_length=rod.structure.scale_rotational_basis_by_length,
    )
    kept = {field.name: getattr(rod, field.name) for field in dataclasses.fields(GVS)}
    return assemble(GVS, **kept | dict(params=params, structure=structure))


def _basis_of(piece: Piece) -> GVSStrainBasisStructure:
    orders = piece.basis.orders
    active = tuple(int(order is not None) for order in orders)
    return GVSStrainBasisStructure(piece.basis.kind, active, tuple(x or 0 for x in orders))


def _gvs_on(rod: GVS, mesh: Mesh) -> tuple[GVSParams, GVSStructure]:
    structure = GVSStructure(
        tuple(_link_of(rod.structure.segments[piece.segment], piece) for piece in mesh),
        scale_rotational_basis_by_length=rod.structure.scale_rotational_basis_by_length,
    )
    (xp, p), (parents, widths) = with_array_module(rod.params), _parents_and_widths(mesh)
    starts, ends = np.array([(piece.start, piece.end) for piece in mesh]).T

    names = (field.name for field in dataclasses.fields(p.link))
    link = {name: _inherited(getattr(p.link, name), parents) for name in names}
    link["length"] = link["length"] * widths
    for name in (name for of_shape in DIMENSIONS.values() for name in of_shape):
        initial, final = link[f"{name}_initial"], link[f"{name}_final"]
        for end, X in (("initial", starts), ("final", ends)):
            link[f"{name}_{end}"] = xp.where(X == 1, final, initial + X * (final - initial))

    size = min(p.joint_stiffness.shape[-1], structure._padding)
    springs = p.joint_stiffness[parents, :size, :size] * (starts == 0)[:, None, None]
    padding = (0, structure._padding - size)
    params = _with_numbers(
        copy_with(rod.params, link=_with_numbers(rod.params.link, **link)),
        reference_strain=p.reference_strain[parents],
        joint_stiffness=xp.pad(springs, ((0, 0), padding, padding)),
        reference_variation=_variation_on(p.reference_variation, parents, starts, ends),
    )
    return params, dataclasses.replace(structure, max_dof=structure._padding)


def _link_of(segment: GVSSegmentStructure, piece: Piece) -> GVSSegmentStructure:
    """Only the first piece of a segment has its joint."""
    joint = segment.joint if piece.start == 0 else GVSJointStructure("fixed")
    if piece.basis == segment.basis._basis_functions:
        return dataclasses.replace(segment, joint=joint)
    ample = min(ample_gauss_points(piece.basis.kind, max(piece.orders)), MAX_GAUSS_POINTS)
    nodes = max(segment.num_gauss_points, ample)
    return GVSSegmentStructure(segment.link, joint, _basis_of(piece), nodes)


def _variation_on(samples: Any, parents: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Any:
    """The samples of each piece's rest strain. Up to four are one polynomial, and stay exact."""
    if samples is None or len(parents) == len(samples):
        return samples
    count = samples.shape[1] if samples.shape[1] <= 4 else max(samples.shape[1], _REST_SAMPLES)
    along_one = jax.vmap(between_samples, (None, 0))
    return jax.vmap(along_one)(jnp.asarray(samples[parents]), np.linspace(starts, ends, count).T)
