"""Compare tip paths with SoRoSim's, for docs/validation.md: `python -m benchmarks.sorosim FOLDER`.

The SoRoMoX authors published the paths with their release 0.2.1. FOLDER holds one CSV file for each
robot below, with the columns t, x, y, z in seconds and metres, and a row every 10 ms for 3 s.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.systems import (
    GVS,
    PCS,
    GVSSegment,
    JointSpec,
    LinkSpec,
    PCSParams,
    PlanarPCS,
    PlanarPCSParams,
    SoftRobot,
    StrainBasisSpec,
)

jax.config.update("jax_enable_x64", True)

RUBBER = dict(
    length=[0.3] * 2,
    radius=[0.03] * 2,
    density=[1000.0] * 2,
    young_modulus=[1e6] * 2,
    shear_modulus=[333333.3] * 2,
    material_damping_coefficient=1e4,
)
# The rod stands along z, and gravity pulls it sideways.
SIDEWAYS = dict(base_pose=[0.5, 0.5, -0.5, 0.5, 0, 0, 0], gravity=[-9.81, -9.81, 0])


def gvs(strains: list[int], **options) -> GVS:
    """Two links, in which each of these strains is linear."""
    link = LinkSpec.circular(E=1e6, nu=0.5, rho=1000, eta=1e4, L=0.3, r=0.03)
    segment = GVSSegment(link, JointSpec.fixed(), StrainBasisSpec("legendre", strains, strains), 5)
    return GVS.from_segments([segment] * 2, **options)


def cases() -> dict[str, tuple[SoftRobot, list[float] | None]]:
    """The robot and its input, by the name of its file."""
    planar = PlanarPCSParams.upright(**RUBBER, reference_strain=[0, 1, 0] * 2, gravity=[-9.81, 0])
    spatial = PCSParams(**RUBBER, reference_strain=[0, 0, 0, 1, 0, 0] * 2, **SIDEWAYS)
    routing = ThreadlikeRouting.linear(intercept=[[0, 0, 0.02], [0, 0.02, 0]], end_segment_index=1)
    with_tendons = gvs(
        [1, 1, 1, 1, 0, 0],
        base_pose=[np.sqrt(0.5), 0, -np.sqrt(0.5), 0, 0, 0, 0],
        scale_rotational_basis_by_length=True,
        actuators=ThreadlikeActuator.tendons(routing),
    )
    return {
        "planar_pcs": (PlanarPCS(planar), None),
        "spatial_pcs": (PCS(spatial), None),
        "complex_gvs": (gvs([0, 1, 1, 1, 0, 0], **SIDEWAYS), None),
        "tendon_driven_gvs": (with_tendons, [1.0, 1.0]),
    }


def distance(robot: SoftRobot, u: list[float] | None, path: Path) -> float:
    """The RMS distance [m] between our tip and SoRoSim's."""
    theirs = np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:]
    trajectory = robot.rollout_to(robot.rest_state(), u, t1=3.0, solver_dt=1e-4)
    tips = jax.vmap(robot.forward_kinematics_tips)(robot.split_state(trajectory.y)[0])[:, -1]
    misses = tips[:, 1:] - theirs[:, [0, 2]] if robot.is_planar else tips[:, :3, 3] - theirs
    return float(np.sqrt(np.mean(np.sum(misses**2, axis=1))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sorosim", description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print("| Robot | Coordinates | Distance |\n|---|--:|--:|")
    for name, (robot, u) in cases().items():
        microns = 1e6 * distance(robot, u, folder / f"{name}.csv")
        print(f"| `{name}` | {robot.num_dofs} | {microns:.2f} µm |", flush=True)
