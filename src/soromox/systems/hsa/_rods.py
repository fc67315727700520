"""The rods and platforms of an HSA segment, as seen from its virtual backbone.

A strain is `[κ, σ_shear, σ_axial]`, and a rod at the offset x has the strain T ξ, with
T = [[1, 0, 0], [0, 1, 0], [x, 0, 1]].
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics.interface import Inertia, Pose, circle
from soromox.systems.hsa.params import PlanarHSAParams

__all__: list[str] = []

Strains = Float[Array, "segment 3"]  # or the forces that work on them
RodStrains = Float[Array, "segment rod 3"]
RodMatrices = Float[Array, "segment rod 3 3"]

SIDEWAYS, ALONG, _ = np.eye(3, dtype=np.int8)


def to_rods(p: PlanarHSAParams, xi: Strains) -> RodStrains:
    return jnp.matvec(_transmission(p), xi[:, None])


def from_rods(p: PlanarHSAParams, xi: RodStrains) -> Strains:
    """The mean of T⁻¹ ξ over the rods."""
    return jnp.matvec(2 * np.eye(3) - _transmission(p), xi).mean(axis=1)


def rest_strain(p: PlanarHSAParams) -> RodStrains:
    return jnp.stack([p.bending_reference, p.shear_reference, p.axial_reference], axis=-1)


def deflection(p: PlanarHSAParams, xi: Strains) -> RodStrains:
    return to_rods(p, xi) - rest_strain(p)


def force_on_backbone(p: PlanarHSAParams, force: RodStrains) -> Strains:
    """Σ Tᵀ f."""
    return jnp.vecmat(force, _transmission(p)).sum(axis=1)


def matrix_on_backbone(p: PlanarHSAParams, matrix: RodMatrices) -> Float[Array, "segment 3 3"]:
    """Σ Tᵀ A T."""
    T = _transmission(p)
    return (T.mT @ matrix @ T).sum(axis=1)


def stiffness(p: PlanarHSAParams) -> RodMatrices:
    """Of the untwisted rods."""
    nominal = p.nominal_bending_stiffness, p.nominal_shear_stiffness, p.nominal_axial_stiffness
    coupling = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, 0]])
    return _diagonal(*nominal) + p.bending_shear_stiffness[..., None, None] * coupling


def damping(p: PlanarHSAParams) -> RodMatrices:
    return _diagonal(p.bending_damping, p.shear_damping, p.axial_damping)


def motor_work(p: PlanarHSAParams, xi: Strains, phi: Float[Array, "segment rod"]) -> Array:
    """For each rod, the function of ξ whose gradient is the force of twisting it by `phi`.

    The twist strain t adds ΔS to the rod's stiffness, and C_ε t to its axial rest strain.
    """
    t, e = p.rod_height * phi / p.length[:, None], deflection(p, xi)
    corrections = p.bending_stiffness_correction, p.shear_stiffness_correction
    delta = t[..., None] * jnp.stack([*corrections, p.axial_stiffness_correction], axis=-1)
    push = (p.nominal_axial_stiffness + delta[..., 2]) * p.strain_coupling * t
    return push * e[..., 2] - jnp.sum(delta * e**2, axis=-1) / 2


def platform_top(p: PlanarHSAParams) -> Float[Array, " segment"]:
    """The distance from the end of the soft part."""
    return p.distal_cap_length + p.platform_dimension[:, 1]


def platform_center(p: PlanarHSAParams) -> Float[Array, " segment"]:
    return p.distal_cap_length + p.platform_dimension[:, 1] / 2


def end_effector(p: PlanarHSAParams) -> Pose:
    """In the frame at the end of the last soft part."""
    return Pose.shift(platform_top(p)[-1] * ALONG) @ Pose.from_planar(p.end_effector_offset)


def following(values: Float[Array, "segment ..."]) -> Float[Array, "segment ..."]:
    """The value of each segment's successor, and zero for the last."""
    return jnp.concatenate([values[1:], jnp.zeros_like(values[:1])])


def inertia(p: PlanarHSAParams, weights: Float[np.ndarray, " nodes"]) -> Inertia:
    """Per segment: the rods at each Gauss node, then all that is fixed to the soft part's end."""
    rod = circle(p.rod_outer_radius, p.rod_inner_radius).inertia(p.rod_density * p.length[:, None])
    rods = _bodies(rod[..., 3], p.rod_offset[..., None] * SIDEWAYS, rod[..., 2])

    def caps(density: Array, length: Array, radius: Array, center: Array) -> Inertia:
        mass = (density * length)[:, None] * radius**2  # the density holds the factor π
        own = mass * (3 * radius**2 + length[:, None] ** 2) / 12
        return _bodies(mass, center[:, None, None] * ALONG, own)

    l_d, l_p = p.distal_cap_length, following(p.proximal_cap_length)
    a, b, c = p.platform_dimension.T[:, :, None]
    platform = p.platform_density[:, None] * a * b * c
    payload = p.platform_mass * (np.arange(len(l_d)) == len(l_d) - 1)[:, None]
    rigid = [
        caps(p.end_cap_density, l_d, p.rod_outer_radius, l_d / 2),
        _bodies(platform, platform_center(p)[:, None, None] * ALONG, platform * (a**2 + b**2) / 12),
        caps(
            following(p.end_cap_density),
            l_p,
            following(p.rod_outer_radius),
            platform_top(p) + l_p / 2,
        ),
        _bodies(payload, end_effector(p).point(jnp.append(p.platform_center_of_gravity, 0.0)), 0.0),
    ]

    def stack(rods: Array, *rigid: Array) -> Array:
        return jnp.stack([*(weight * rods for weight in weights), sum(rigid[1:], rigid[0])], axis=1)

    return jax.tree.map(stack, rods, *rigid)


def _bodies(mass: Float[Array, "segment body"], center: Array, own: Array | float) -> Inertia:
    """The sum, in each segment, of bodies with the rotational inertia `own` about z."""
    center = jnp.broadcast_to(center, (*mass.shape, 3))
    rotational = jnp.broadcast_to(own, mass.shape)[..., None, None] * np.diag([0.0, 0.0, 1.0])
    bodies = jax.vmap(jax.vmap(Inertia.of_body))(mass, center, rotational)
    return jax.tree.map(lambda leaf: leaf.sum(axis=1), bodies)


def _transmission(p: PlanarHSAParams) -> RodMatrices:
    return p.rod_offset[..., None, None] * np.eye(3, k=-2) + np.eye(3)


def _diagonal(*entries: Array) -> RodMatrices:
    return jnp.stack(entries, axis=-1)[..., None] * np.eye(3)
