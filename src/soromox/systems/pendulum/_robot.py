"""A planar chain of rigid links on elastic revolute joints."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics.interface import Chain, Coordinates, Frame, Pose, element_frames
from soromox.systems.description._rigid_chain import RigidChain, Vectors
from soromox.systems.pendulum.params import PendulumParams

__all__ = ["Pendulum"]

_X = np.eye(3, dtype=np.int8)[0]


class Pendulum(RigidChain):
    """q holds relative angles, so link i points along `base_pose[0]` + q₀ + … + qᵢ.

    Every pose on a link, that of its joint included, has the angle of that link.
    """

    _params_class: ClassVar[type] = PendulumParams

    def __init__(
        self, params: PendulumParams, *, actuators: Any = None, passive_elements: Any = ()
    ) -> None:
        self._build(params, actuators, passive_elements)

    @property
    def segment_length(self) -> Float[Array, " link"]:
        return self.params.length

    @property
    def L(self) -> Float[Array, " link"]:
        """Another name for `segment_length`."""
        return self.segment_length

    def _centers(self) -> Vectors:
        return self.params.center_of_mass_length[:, None] * _X

    def _joint_frames(self, q: Coordinates) -> Frame:
        return element_frames(self._body().chain(), q)[1]

    def _describe(self) -> Chain:
        p, N = self.params, self.num_dofs
        return self._links(
            screws=jnp.broadcast_to(np.eye(6)[2], (N, 6)),
            tips=p.length[:, None] * _X,
            rotational_inertia=p.moment_inertia[:, None, None] * np.diag([0.0, 0.0, 1.0]),
            joints=Pose.shift(np.zeros((N, 3))),
        )
