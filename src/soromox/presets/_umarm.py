"""The UMArm."""

from typing import Any

import numpy as np

from soromox.actuation import (
    ArticulatedMcKibbenActuator,
    ArticulatedMcKibbenActuatorParams,
    ArticulatedMcKibbenTransmissionParams,
)
from soromox.systems import McKibbenActuatedUMArm, McKibbenActuatedUMArmParams
from soromox.systems.articulated.params import along_x

__all__ = ["umarm"]

# The link after each universal joint: length, centre of mass, mass, I_xx = I_yy, I_zz.
_UMARM_LINKS = np.array(
    [
        [0.26505, 0.132525, 0.7, 4.5434751932e-3, 1.1497314071e-4],
        [0.07249, 0.036245, 0.2002, 9.0404858333e-5, 5.1209e-6],
        [0.23414, 0.11707, 0.5, 2.4490774382e-3, 8.6063604041e-5],
        [0.07326, 0.03663, 0.2002, 9.2280928047e-5, 5.1209e-6],
        [0.23166, 0.11583, 0.5, 2.3894606339e-3, 8.6411659992e-5],
        [0.12987985, 0.03710852857, 0.00021, 5.0180359475e-7, 1.16894e-7],
    ]
)


def umarm() -> McKibbenActuatedUMArm:
    """The UMArm, hanging: six universal joints and 24 McKibben muscles over 1 m. Published.

    The input is the pressure in each muscle [Pa], four to a joint, up to its working 150 kPa.
    """
    links = np.zeros((12, 5))  # a massless link of zero length joins the two axes of each joint
    links[1::2] = _UMARM_LINKS
    length, center, mass, across, axial = links.T
    down = np.array([0.0, 0.0, -1.0])
    params = McKibbenActuatedUMArmParams.hanging(
        joint_screw=np.tile(np.eye(6)[:2], (6, 1)),
        parent_to_joint_transform=[_turn(a) for a in (0, 0, 45, 0, -45, 0, 45, 0, -45, 0, 45, 0)],
        tip_position=length[:, None] * down,
        center_of_mass_position=center[:, None] * down,
        center_of_mass_inertia=np.column_stack([across, across, axial])[:, None] * np.eye(3),
        mass=mass,
        radius=np.full(12, 0.028),
        joint_stiffness=np.zeros((12, 12)),
        joint_damping=2.25 * np.eye(12),
        joint_rest_configuration=np.zeros(12),
        joint_armature=np.full(12, 0.01),
    )
    return McKibbenActuatedUMArm(along_x(params), actuator=_umarm_muscles(length[1::4]))


def _umarm_muscles(long_links: np.ndarray) -> ArticulatedMcKibbenActuator:
    """On each long link, one group reaches up to the joint before it and one down to the next."""
    around = np.array([[-1.0, 0, 0], [0, -1, 0], [1, 0, 0], [0, 1, 0]])
    inner, outer, inset, z = 0.028 * around, 0.047 * around, 0.0437125, np.eye(3)[2]
    bases, moving, fixed = [], [], []
    for length in long_links:
        bases += [np.eye(4), _turn(45, -length)]
        moving += [inner - inset * z, outer]
        fixed += [outer, inner @ _turn(45)[:3, :3].T + (inset - length) * z]
    by_segment = lambda *values: np.repeat(values, 8).reshape(6, 4)
    fields: dict[str, Any] = dict(
        moving_base_transform=bases,
        moving_points=moving,
        fixed_points=fixed,
        reference_length=np.full((6, 4), np.hypot(0.019, inset)),
        length_offset=by_segment(0.1514, 0.1225, 0.1173),
        thread_length=by_segment(0.2, 0.161, 0.155),
        num_turns=by_segment(1.04, 1.04, 1.0),
        joint_pair_indices=np.arange(12).reshape(6, 2),
    )
    bounds: Any = np.zeros(24), np.full(24, 150e3)
    transmission = ArticulatedMcKibbenTransmissionParams(**fields)
    return ArticulatedMcKibbenActuator(
        params=ArticulatedMcKibbenActuatorParams(transmission, *bounds)
    )


def _turn(degrees: float, height: float = 0.0) -> np.ndarray:
    """A turn about z and a shift along it."""
    c, s = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[c, -s, 0, 0], [s, c, 0, 0], [0, 0, 1, height], [0, 0, 0, 1]])
