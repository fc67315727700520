"""Planar robots of handed shearing auxetics: parallel rods that lengthen when twisted."""

from typing import ClassVar, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from soromox._base.checks import as_shaped
from soromox.actuation.interface import Channels
from soromox.geometry import se2
from soromox.materials import Material
from soromox.mechanics.interface import (
    PLANAR,
    Chain,
    Coordinates,
    Frame,
    Instant,
    Loading,
    Pose,
    Scalar,
    State,
    StateForce,
    frame_in,
    gauss_legendre,
    placed,
)
from soromox.systems.base._appearance import Appearance
from soromox.systems.base._methods import numerical
from soromox.systems.base._robot import SoftRobot
from soromox.systems.base._updates import check_params
from soromox.systems.description import _materials
from soromox.systems.description._chains import constant_strain_run, mounted_chain, scatter, spatial
from soromox.systems.description._cross_sections import circle_at
from soromox.systems.description._fields import as_index, check_num_dofs, selection
from soromox.systems.description._materials import RelaxationParams
from soromox.systems.description._nearest_shape import (
    TOLERANCE,
    Miss,
    checked_shape,
    nearest_twists,
)
from soromox.systems.hsa import _rods
from soromox.systems.hsa._appearance import hsa_appearance
from soromox.systems.hsa._rods import ALONG, SIDEWAYS, RodStrains, Strains
from soromox.systems.hsa.params import PlanarHSAParams
from soromox.systems.hsa.structures import PlanarHSAStructure

__all__ = ["PlanarHSA"]

PlanarPose = Float[Array, "3"]
Jacobian = Float[Array, "3 dof"]


class PlanarHSA(SoftRobot):
    """Segments of parallel rods between rigid platforms, on a virtual backbone of constant strain.

    Material frames have y along the backbone, and a strain is `[κ, σ_shear, σ_axial]`. Arc length
    counts the soft parts only. The input is each rod's motor angle [rad], segment by segment.
    """

    material: Material | None  # None stands for `Linear()`
    relaxation: RelaxationParams | None
    structure: PlanarHSAStructure = eqx.field(static=True)

    _params_class: ClassVar[type] = PlanarHSAParams

    def __init__(
        self, params: PlanarHSAParams, structure: PlanarHSAStructure | None = None
    ) -> None:
        self.structure = PlanarHSAStructure() if structure is None else structure
        self.material = self.relaxation = None
        check_params(self, params)
        n = int(selection(self.structure.strain_selector, len(params.length), 3).sum())
        check_num_dofs(n)
        self._set_fields(params, n, (), ())
        self.num_actuators = params.rod_offset.size if self.structure.consider_underactuation else n

    @property
    def num_segments(self) -> int:
        return self.params.rod_offset.shape[-2]

    @property
    def num_rods_per_segment(self) -> int:
        return self.params.rod_offset.shape[-1]

    @property
    def num_hysteresis(self) -> int:
        return self.params._num_hysteresis if self.structure.consider_hysteresis else 0

    @property
    def phi_max(self) -> Float[Array, "segment rod"]:
        return self.params.phi_max

    @property
    def segment_length(self) -> Float[Array, " segment"]:
        return self.params.length

    def with_material(self, material: Material) -> Self:
        """Only `Linear()`: the rods are lattices, whose stiffness is measured as a whole."""
        robot = _materials.with_material(self, material)
        if robot.material is not None:
            raise TypeError(
                "An HSA's rods are lattices and no solid, so `material` must be `Linear()`. Their "
                "params already make the stiffness follow the twist."
            )
        return robot

    def with_relaxation(self, strengths: ArrayLike, times: ArrayLike) -> Self:
        """The same robot in a material that creeps, as `PCS.with_relaxation` describes."""
        return _materials.with_relaxation(self, strengths, times)

    @numerical
    def rest_input(self) -> Channels:
        if not self.structure.consider_underactuation:
            return jnp.zeros(self.num_actuators)
        is_stiff = jnp.isfinite(jnp.linalg.cholesky(self.stiffness_matrix())).all()
        return jnp.where(is_stiff, 0.0, self.params.rod_height * self.phi_max / 2).ravel()

    @numerical
    def strain(self, q: Coordinates, s: Scalar | None = None) -> Float[Array, " strain"]:
        """The backbone's strains at `s`, active or not. Without it, those of all segments."""
        strains = self._strains(q)
        return strains.ravel() if s is None else strains[self._body().chain().place(s)[0]]

    @numerical
    def ref_strains(self) -> Float[Array, " strain"]:
        """The backbone's strains at q = 0: those that best fit the rods' rest strains."""
        return self._reference().ravel()

    @numerical
    def virtual_to_physical_strains(self, xi: Float[ArrayLike, " strain"]) -> RodStrains:
        """The strain of each rod, from those of the backbone."""
        xi = as_shaped("xi", xi, (3 * self.num_segments,), "three strains per segment")
        return _rods.to_rods(self.params, xi.reshape(-1, 3))

    @numerical
    def physical_to_virtual_strains(self, xi_rods: RodStrains) -> Float[Array, " strain"]:
        """The strains of the backbone, averaged over the rods."""
        xi_rods = as_shaped("xi_rods", xi_rods, (*self.params.rod_offset.shape, 3))
        return _rods.from_rods(self.params, xi_rods).ravel()

    @numerical
    def cross_section_geometry(self, q: Coordinates, s: Scalar) -> tuple[Int[Array, ""], Array]:
        """The circle through the outermost rod."""
        return circle_at(self._body().chain(), s, jnp.abs(self.params.rod_offset).max(axis=1))

    def forward_kinematics_rod(self, q: Coordinates, s: ArrayLike, rod_idx: int) -> PlanarPose:
        """The pose of one rod's centre line at `s`."""
        return self._rod_pose(q, s, as_index("rod_idx", rod_idx, self.num_rods_per_segment))

    def forward_kinematics_platform(self, q: Coordinates, segment_idx: int) -> PlanarPose:
        """The pose of the centre of the platform that ends a segment."""
        return self._platform_pose(q, as_index("segment_idx", segment_idx, self.num_segments))

    @numerical
    def forward_kinematics_end_effector(self, q: Coordinates) -> PlanarPose:
        """`[θ, x, y]`: the top of the last platform, composed with `end_effector_offset`."""
        return self._end_effector(q).public_pose()

    @numerical
    def jacobian_end_effector(self, q: Coordinates) -> Jacobian:
        """The inertial Jacobian. Unlike in every other Jacobian, its rows are `[x, y, θ]`."""
        return jnp.roll(self._end_effector(q).inertial_jacobian(), -1, axis=0)

    @numerical
    def jacobian_and_time_derivative_end_effector(
        self, q: Coordinates, qd: Coordinates
    ) -> tuple[Jacobian, Jacobian]:
        """(J, J̇), with the rows `[x, y, θ]`."""
        return jax.jvp(self.jacobian_end_effector, (q,), (qd,))

    def inverse_kinematics_end_effector(
        self, pose: Float[ArrayLike, "3"], *, tolerance: ArrayLike = TOLERANCE
    ) -> Coordinates:
        """q of a robot of one segment, from `[θ, x, y]` of its end effector in the world.

        With strains switched off it is the nearest shape, as in `PCS.inverse_kinematics`.
        """
        q, miss = PlanarHSA._shape_through(self, pose)
        return q if miss is None else checked_shape(q, miss, tolerance)

    @numerical
    def _shape_through(self, pose: ArrayLike) -> tuple[Coordinates, Miss | None]:
        if self.num_segments > 1:
            raise ValueError(
                f"One end-effector `pose` determines only a robot of one segment; this one has "
                f"{self.num_segments}."
            )
        p, chain = self.params, self._body().chain()
        pose = as_shaped("pose", pose, (3,), "[theta, x, y]")
        angle = pose[0] - p.end_effector_offset[0]
        if not self._active.all():
            target = chain.base.inverse() @ Pose.from_planar(jnp.append(angle, pose[1:]))
            twists, miss = nearest_twists(
                target.matrix()[None],
                rest=spatial(self._reference() * p.length[0]),
                active=np.pad(self._active, ((0, 0), (2, 1))),
                lengths=p.length,
                offset=Pose.shift(_rods.end_effector(p).position).matrix(),
                axis=1,
            )
            return (twists[:, PLANAR] / p.length[0] - self._reference())[self._active], miss
        lever = Pose.from_planar(jnp.append(angle, np.zeros(2))).point(
            _rods.end_effector(p).position
        )
        start = jnp.append(self._base_frame_pose()[0], chain.base.position[:2])
        twist = se2.twist_between(start, jnp.append(angle, pose[1:] - lever[:2]))
        return (twist / p.length[0] - self._reference())[self._active], None

    @numerical
    def actuation_force(
        self,
        q: Coordinates,
        phi: Channels,
        qd: Coordinates | None = None,
        *,
        auxiliary_state: Array | None = None,
    ) -> Coordinates:
        """τ_u, which is quadratic in the motor angles `phi`."""
        return jax.grad(lambda q: self._work(q, phi).sum())(q)

    @numerical
    def actuation_matrix(self, q: Coordinates) -> Float[Array, "dof channels"]:
        """∂τ_u/∂u at u = 0. For motor angles, A u is therefore only a linearisation of τ_u."""
        return jax.jacrev(self._linear_work)(q).T

    @numerical
    def actuator_coordinate_jacobian(self, q: Coordinates) -> Float[Array, "channels dof"]:
        return self.actuation_matrix(q).T

    @numerical
    def actuator_coordinates(self, q: Coordinates) -> Channels:
        """The coordinates whose gradient is `actuation_matrix`."""
        return self._linear_work(q)

    @numerical
    def actuator_velocities(self, q: Coordinates, qd: Coordinates) -> Channels:
        return jax.jvp(self._linear_work, (q,), (qd,))[1]

    @numerical
    def actuator_efforts(
        self,
        q: Coordinates,
        u: Channels,
        qd: Coordinates | None = None,
        *,
        actuation_matrix: Float[Array, "dof channels"] | None = None,
        auxiliary_state: Array | None = None,
    ) -> Channels:
        """`u` itself."""
        super().actuator_efforts(q, u, qd, actuation_matrix=actuation_matrix)  # checks the shapes
        return u

    @numerical
    def hysteresis_force(self, q: Coordinates, z: Float[ArrayLike, " hysteresis"]) -> Coordinates:
        """Bᵀ K B_h z, the force of the hysteretic displacements."""
        z = as_shaped("z", z, (self.params._num_hysteresis,), "one entry per hysteresis state")
        return self._hysteresis_force(z)[self._active]

    @numerical
    def _rod_pose(self, q: Coordinates, s: ArrayLike, rod: Int[Array, ""]) -> PlanarPose:
        offset = self.params.rod_offset[self._body().chain().place(jnp.asarray(s))[0], rod]
        return self._body().frame(q, s).shifted(Pose.shift(offset * SIDEWAYS)).public_pose()

    @numerical
    def _platform_pose(self, q: Coordinates, segment: Int[Array, ""]) -> PlanarPose:
        center = Pose.shift(_rods.platform_center(self.params)[segment] * ALONG)
        return (
            frame_in(self._body().chain(), q, segment % self.num_segments, 1.0)
            .shifted(center)
            .public_pose()
        )

    def _end_effector(self, q: Coordinates) -> Frame:
        tip = frame_in(self._body().chain(), q, self.num_segments - 1, 1.0)
        return tip.shifted(_rods.end_effector(self.params), self.params.end_effector_offset[0])

    @property
    def _active(self) -> Bool[np.ndarray, "segment 3"]:
        return selection(self.structure.strain_selector, self.num_segments, 3)

    @property
    def _num_auxiliary(self) -> int:
        return self.num_hysteresis + self.num_dofs * _materials.count_terms(self.relaxation)

    def _input_bounds(self) -> tuple[ArrayLike, ArrayLike]:
        if not self.structure.consider_underactuation:
            return super()._input_bounds()
        return -self.phi_max.ravel(), self.phi_max.ravel()

    def _own_forces(self) -> tuple[StateForce, ...]:
        return (_Rods(self),)

    def _fixed_sizes(self, params: PlanarHSAParams) -> dict[str, int]:
        N, R = params.rod_offset.shape
        states = params._num_hysteresis * self.structure.consider_hysteresis
        return {"segments": N, "rods per segment": R, "hysteresis states": states}

    def _reference(self) -> Strains:
        return _rods.from_rods(self.params, _rods.rest_strain(self.params))

    def _strains(self, q: Coordinates) -> Strains:
        return scatter(q, self._active) + self._reference()

    def _work(self, q: Coordinates, u: Channels) -> Channels:
        """Per channel, the function of q whose gradient is that channel's force."""
        if not self.structure.consider_underactuation:
            return q * u
        phi = u.reshape(self.num_segments, -1)
        return _rods.motor_work(self.params, self._strains(q), phi).ravel()

    def _linear_work(self, q: Coordinates) -> Channels:
        zero = jnp.zeros(self.num_actuators)
        return jax.jvp(lambda u: self._work(q, u), (zero,), (zero + 1,))[1]

    def _spring(self, xi: Strains) -> tuple[Strains, Scalar]:
        """The rods' elastic force on the backbone's strains, and their energy."""
        e = _rods.deflection(self.params, xi)
        force = jnp.matvec(_rods.stiffness(self.params), e)
        return _rods.force_on_backbone(self.params, force), jnp.sum(e * force) / 2

    def _hysteresis_force(self, z: Array) -> Strains:
        p = self.params
        displacement = p.hysteresis_basis.reshape(self.num_segments, 3, len(z)) @ z
        return jnp.matvec(_rods.matrix_on_backbone(p, _rods.stiffness(p)), displacement)

    def _force_and_rate(
        self, q: Coordinates, qd: Coordinates, z: Array, u: Channels
    ) -> tuple[Array, Array]:
        """Of the motors and the hysteresis."""
        p, force = self.params, self.actuation_force(q, u)
        if not self.num_hysteresis:
            return force, jnp.zeros_like(z)
        # The hysteretic share of each strain's force replaces that share of the chain's spring.
        released = self._spring(self._strains(q))[0] - self._hysteresis_force(z)
        force += ((1 - p.hysteresis_alpha.reshape(-1, 3)) * released)[self._active]
        v = scatter(qd, self._active).ravel() @ p.hysteresis_basis
        power = jnp.where(z == 0, 0.0, jnp.abs(jnp.where(z == 0, 1.0, z)) ** p.hysteresis_n)
        yielding = power * (p.hysteresis_gamma + p.hysteresis_beta * jnp.sign(v * z))
        return force, v * (p.hysteresis_A - yielding)

    def _base_frame_pose(self) -> PlanarPose:
        return self.params.base_pose - np.array([np.pi / 2, 0.0, 0.0])

    def _appearance(self) -> Appearance:
        return hsa_appearance(self.params, self.structure.consider_underactuation)

    def _describe(self) -> Chain:
        p, nodes, reference = self.params, self.structure.num_gauss_points, self._reference()
        blocks = lambda rods: spatial(spatial(_rods.matrix_on_backbone(p, rods)).mT)
        rigid_length = _rods.platform_top(p) + _rods.following(p.proximal_cap_length)
        run = constant_strain_run(
            np.pad(self._active, ((0, 0), (2, 1))),
            length=p.length,
            reference=spatial(reference),
            scale=jnp.ones((self.num_segments, 6)),
            num_nodes=nodes,
            inertia=_rods.inertia(p, gauss_legendre(nodes)[1]),
            stiffness=blocks(_rods.stiffness(p)),
            damping=blocks(_rods.damping(p)),
            exit_shift=rigid_length[:, None] * ALONG,
        )
        preload, energy = self._spring(reference)
        first = Pose.shift(p.proximal_cap_length[0] * ALONG)
        chain = mounted_chain(
            self,
            run,
            base_pose=self._base_frame_pose(),
            first=first,
            preload=preload[self._active],
            rest_energy=energy,
        )
        return _materials.with_continua(chain, self, lambda _: None)


@final
class _Rods(StateForce):
    robot: PlanarHSA

    @property
    def has_dense_slope(self) -> bool:
        return self.robot.structure.consider_underactuation or self.robot.num_hysteresis > 0

    @property
    def is_smooth(self) -> bool:
        return True

    def of_state(self, state: State, now: Instant) -> Loading:
        z = now.z[: self.robot.num_hysteresis]
        force, rate = self.robot._force_and_rate(state.q, state.qd, z, now.u)
        return Loading(force, rate=placed(rate, 0, len(now.z)))
