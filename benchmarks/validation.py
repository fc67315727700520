"""Print the convergence tables of docs/validation.md: `python -m benchmarks.validation`."""

import jax
import numpy as np

from soromox.analysis import static_equilibrium, vibration_modes
from soromox.environment import PointLoad
from soromox.systems import (
    GVS,
    GVSSegment,
    JointSpec,
    LinkSpec,
    PlanarPCS,
    PlanarPCSParams,
    PlanarPCSStructure,
    StrainBasisSpec,
)

jax.config.update("jax_enable_x64", True)

RADIUS, E, DENSITY = 1e-4, 2e11, 8000.0  # a steel wire, 1 m long
EI, MASS = E * np.pi * RADIUS**4 / 4, DENSITY * np.pi * RADIUS**2

EXACT = {
    "Deflection, PL²/EI = 1": 0.3017208,
    "Shortening, PL²/EI = 1": 0.0564332,
    "Deflection, PL²/EI = 10": 0.8106090,
    "Shortening, PL²/EI = 10": 0.5549956,
    "Gap of the rolled-up rod": 0.0,
    "Buckling weight, ρAgL³/EI": 7.837347,
    "First root x": 1.8751041,
    "Second root x": 4.6940911,
    "Third root x": 7.8547574,
}


def gvs(order: int) -> GVS:
    link = LinkSpec.circular(E=E, nu=0.3, rho=DENSITY, eta=0.0, L=1.0, r=RADIUS)
    basis = StrainBasisSpec("legendre", ["kappa_z"], order)
    segment = GVSSegment(link, JointSpec.fixed(), basis, 4 * (order + 1))
    return GVS.from_segments([segment], base_pose=[1, 0, 0, 0, 0, 0, 0], gravity=[0, 0, 0])


def pcs(count: int) -> PlanarPCS:
    values = dict(length=1 / count, radius=RADIUS, density=DENSITY, young_modulus=E)
    params = PlanarPCSParams.horizontal(
        **{name: [value] * count for name, value in values.items()},
        shear_modulus=[E / 2.6] * count,
        reference_strain=[0, 1, 0] * count,
        material_damping_coefficient=0.0,
        gravity=[0, 0],
    )
    return PlanarPCS(params, PlanarPCSStructure(strain_selector=[True, False, False] * count))


def answers(rod) -> list[float]:
    """The rows of `EXACT`."""
    axes, straight = np.eye(2 if rod.is_planar else 3), np.zeros(rod.num_dofs)

    def load(force=0.0, moment=0.0):
        about_z = 1.0 if rod.is_planar else axes[2]
        return PointLoad(1.0, EI * force * axes[1], EI * moment * about_z)

    def tip(**wrench):
        pose = rod.forward_kinematics(static_equilibrium(rod, loads=load(**wrench)).q, 1.0)
        return np.asarray(pose[1:] if rod.is_planar else pose[:2, 3])

    def frequencies(weight):
        upright = rod.update_params(gravity=-weight * EI / MASS * axes[0])
        return np.asarray(vibration_modes(upright, straight, loads=load()).frequencies)

    low, high = 0.0, 20.0
    while high - low > 1e-8:
        middle = (low + high) / 2
        low, high = (middle, high) if frequencies(middle)[0] > 0 else (low, middle)
    roots = np.sqrt(2 * np.pi * frequencies(0.0) / np.sqrt(EI / MASS))
    bent = [value for x, y in (tip(force=1), tip(force=10)) for value in (y, 1 - x)]
    return [*bent, np.linalg.norm(tip(moment=2 * np.pi)), low, *np.append(roots, [np.nan] * 3)[:3]]


def table(rods: dict) -> None:
    errors = np.abs(np.array([answers(rod) for rod in rods.values()]) - list(EXACT.values()))
    print(f"| Quantity | Exact | {' | '.join(rods)} |\n|---|{'--:|' * (len(rods) + 1)}")
    for (name, exact), row in zip(EXACT.items(), errors.T, strict=True):
        cells = ("" if np.isnan(error) else f"{error:.0e}" for error in row)
        print(f"| {name} | {exact:.8g} | {' | '.join(cells)} |")
    print(flush=True)


if __name__ == "__main__":
    table({f"Order {order}": gvs(order) for order in (1, 2, 4, 6, 8)})
    table({f"{count} segments": pcs(count) for count in (4, 8, 16, 32)})
