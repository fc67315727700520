"""What planar and spatial chains of rigid links share."""

import abc
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from soromox.mechanics.interface import (
    Chain,
    Coordinates,
    Frame,
    Inertia,
    Joint,
    Pose,
    Run,
    Scalar,
    element_frames,
)
from soromox.systems.base._appearance import Appearance
from soromox.systems.base._methods import numerical
from soromox.systems.base._robot import SoftRobot
from soromox.systems.base._updates import check_params
from soromox.systems.description._chains import mounted_chain
from soromox.systems.description._cross_sections import circle_at

__all__: list[str] = []

Jacobians = Float[Array, "link d link"]
Vectors = Float[Array, "link 3"]


class RigidChain(SoftRobot):
    """Links with one coordinate each, which is the position of the joint before the link."""

    supports_articulated_tendon_routing: ClassVar[bool] = True

    def _build(self, params: Any, actuators: Any, passive_elements: Any) -> None:
        check_params(self, params)
        self._set_fields(params, len(params.mass), actuators, passive_elements)

    @abc.abstractmethod
    def _centers(self) -> Vectors:
        """Each centre of mass in its link's frame."""

    @abc.abstractmethod
    def _joint_frames(self, q: Coordinates) -> Frame:
        """The frames that the family reports for its joints, stacked."""

    @property
    def num_links(self) -> int:
        return self.num_dofs

    @numerical
    def forward_kinematics_joints(self, q: Coordinates) -> Array:
        """The pose of each joint."""
        return jax.vmap(Frame.public_pose)(self._joint_frames(q))

    @numerical
    def forward_kinematics_coms(self, q: Coordinates) -> Array:
        """The pose of each centre of mass, with the axes of its link."""
        return jax.vmap(Frame.public_pose)(self._center_frames(q))

    @numerical
    def jacobian_joints(self, q: Coordinates) -> Jacobians:
        """The inertial Jacobians of `forward_kinematics_joints`."""
        return jax.vmap(Frame.inertial_jacobian)(self._joint_frames(q))

    @numerical
    def jacobian_coms(self, q: Coordinates) -> Jacobians:
        """The inertial Jacobians of `forward_kinematics_coms`."""
        return jax.vmap(Frame.inertial_jacobian)(self._center_frames(q))

    @numerical
    def cross_section_geometry(self, q: Coordinates, s: Scalar) -> tuple[Int[Array, ""], Array]:
        return circle_at(self._body().chain(), s, self.params.radius)

    def _fixed_sizes(self, params: Any) -> dict[str, int]:
        return {"links": len(params.mass)}

    def _appearance(self) -> Appearance:
        joints = tuple(range(self.num_links))
        return Appearance(has_rigid_links=True, jointed_segments=joints)

    def _center_frames(self, q: Coordinates) -> Frame:
        links = element_frames(self._body().chain(), q)[1]
        return jax.vmap(Frame.shifted)(links, Pose.shift(self._centers()))

    def _links(
        self,
        screws: Float[Array, "link 6"],
        tips: Vectors,
        rotational_inertia: Float[Array, "link 3 3"],
        joints: Pose,
        armature: Float[Array, " link"] | None = None,
    ) -> Chain:
        """The chain, with each of `joints` placed in the tip frame of the link before it."""
        p, N = self.params, self.num_dofs
        following = jax.tree.map(
            lambda x, end: jnp.vstack([x[1:], end[None]]), joints, Pose.identity()
        )
        inertia = jax.vmap(Inertia.of_body)(p.mass, self._centers(), rotational_inertia)
        run = Run(
            Joint(screws[:, :, None], tips),
            following._replace(position=tips + following.position),
            jax.tree.map(lambda x: x[:, None], inertia),
            stiffness=jnp.zeros((N, 1, 1)),
            damping=jnp.zeros((N, 1, 1)),
            coordinates=tuple((i,) for i in range(N)),
            segments=tuple(range(N)),
            armature=None if armature is None else armature[:, None],
        )
        return mounted_chain(
            self,
            run,
            first=jax.tree.map(lambda x: x[0], joints),
            coupled_stiffness=p.joint_stiffness,
            coupled_damping=p.joint_damping,
            rest=p.joint_rest_configuration,
        )
