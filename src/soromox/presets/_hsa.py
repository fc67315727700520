"""The planar HSA robots."""

import numpy as np

from soromox.systems import PlanarHSA, PlanarHSAParams, PlanarHSAStructure
from soromox.systems.description.interface import as_choice

__all__ = ["planar_hsa"]

# One rod of FPU and of EPU. These values add up when rods are merged.
_HSA_RODS = {
    "rod_density": (798.38, 827.94),
    "nominal_bending_stiffness": (5.71346377e-4, -2.53938133e-5),
    "nominal_shear_stiffness": (0.591462074, 0.0428135773),
    "nominal_axial_stiffness": (5.66472469, 0.0),
    "bending_shear_stiffness": (4.48419541e-3, 5.04204068e-4),
    "bending_stiffness_correction": (-9.67560524e-6, 3.90666351e-7),
    "shear_stiffness_correction": (-4.75687961e-4, 2.93344701e-3),
    "axial_stiffness_correction": (0.01508165, 0.00981059),
    "bending_damping": (2e-6, 4e-6),
    "shear_damping": (1e-5, 8e-5),
    "axial_damping": (8e-4, 5e-3),
}
_HSA_NAMES = [
    f"{material}_{model}"
    for material in ("fpu", "epu")
    for model in ("system_id", "control", "hysteresis_control")
]


def planar_hsa(name: str = "fpu_control") -> PlanarHSA:
    """A hanging HSA robot of one segment. Published.

    `name` is a material, `fpu` or `epu`, and then a model: `_system_id` has the four real rods,
    `_control` merges them into two, and `_hysteresis_control` adds axial hysteresis to that. The
    input is each rod's motor angle [rad]. The EPU robot is stable only with its rods twisted, as
    they are under its `rest_input()`.
    """
    material, _, model = as_choice(_HSA_NAMES, "name", name).partition("_")
    column, hysteresis = ("fpu", "epu").index(material), model == "hysteresis_control"
    if model == "system_id":
        merged, handedness, sides = 1, [1, -1, 1, -1], [1, 1, -1, -1]
    else:
        merged, handedness, sides = 2, [1, 1], [-1, 1]
    rods = {field: merged * values[column] for field, values in _HSA_RODS.items()} | dict(
        rod_outer_radius=0.0127,
        rod_inner_radius=(0.01027, 0.00794)[column],
        strain_coupling=(0.00984819, 0.0079049)[column],
        phi_max=np.radians((200.0, 270.0)[column]),
        bending_reference=0.0,
        shear_reference=0.0,
        axial_reference=1.0,
    )
    bouc_wen = dict(hysteresis_A=1.0, hysteresis_n=1.0, hysteresis_beta=30.0, hysteresis_gamma=1.0)
    params = PlanarHSAParams.upright(
        gravity=[0.0, 9.81],
        length=[0.059],
        proximal_cap_length=[0.025],
        distal_cap_length=[0.014],
        rod_height=[handedness],
        rod_offset=0.024 * np.array([sides]),
        platform_dimension=[[0.08, 0.012, 0.08]],
        platform_density=[925.0],
        end_cap_density=[merged * 710.4],
        platform_mass=0.0,
        platform_center_of_gravity=np.zeros(2),
        end_effector_offset=np.zeros(3),
        hysteresis_basis=[[0.0], [0.0], [1.0]] if hysteresis else np.zeros((0, 0)),
        hysteresis_alpha=[1.0, 1.0, 0.6] if hysteresis else [],
        **{field: [value if hysteresis else 0.0] for field, value in bouc_wen.items()},
        **{field: np.full((1, len(sides)), value) for field, value in rods.items()},
    )
    return PlanarHSA(params, PlanarHSAStructure(consider_hysteresis=hysteresis))
