"""The part of every robot that says where it is."""

import abc
import dataclasses
import enum
import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from soromox.environment._anatomy import Anatomy
from soromox.environment._loads import check_on_backbone
from soromox.geometry import poses
from soromox.mechanics._backbone import Located
from soromox.mechanics._chain import Chain
from soromox.mechanics._kinematics import Frame, element_frames, frame_at, frame_in
from soromox.mechanics._places import Places
from soromox.mechanics._rod import along_rod, along_segments
from soromox.mechanics._shapes import Joint, State
from soromox.mechanics._site import Site, at_each
from soromox.mechanics._skin import Skin
from soromox.mechanics._spatial import Coordinates, Scalar
from soromox.mechanics._sweep import Sweep, sweep
from soromox.native._fuse import filtered_jit
from soromox.native._loops import map_over
from soromox.systems._dynamical_system import DynamicalSystem
from soromox.systems._methods import numerical
from soromox.systems._point_mass import PointMass, anatomy_with_payloads, stack_masses

__all__ = ["CrossSectionGeometry", "KinematicRobot"]

Jacobian = Float[Array, "d dof"]
Jacobians = Float[Array, "points d dof"]
Place = ArrayLike | Site
Points = Any  # arc lengths, or a sequence of places


class CrossSectionGeometry(enum.IntEnum):
    """The shape of a section. Of two dimensions, the first lies along local y."""

    CIRCULAR = 0  # [radius]
    RECTANGULAR = 1  # [height, width]
    ELLIPTICAL = 2  # [a, b]


class KinematicRobot(DynamicalSystem):
    """Poses and Jacobians.

    A pose is a 4×4 matrix in the world, or [θ, x, y] for a planar robot. The body Jacobian gives
    the twist g⁻¹ġ. The inertial one gives the angular velocity and the velocity of the point
    itself, in world axes. `s` is the distance along the undeformed backbone, or on an assembly a
    `Site`.
    """

    params: Any
    masses: tuple[PointMass, ...]

    _has_chain: ClassVar[bool] = True
    _has_parts: ClassVar[bool] = False
    _supports_threadlike: ClassVar[bool] = False

    @abc.abstractmethod
    def _describe(self) -> Chain:
        """The family's chain, from `params`, without payloads."""

    @property
    @abc.abstractmethod
    def segment_length(self) -> Float[Array, " segments"]:
        """The undeformed length of each segment [m]."""

    @abc.abstractmethod
    def cross_section_geometry(self, q: Coordinates, s: Scalar) -> tuple[Int[Array, ""], Array]:
        """The `CrossSectionGeometry` at `s`, and its dimensions [m]."""

    @property
    def length(self) -> Scalar:
        return jnp.sum(self.segment_length)

    @property
    def is_planar(self) -> bool:
        return self.params.is_planar

    @property
    def base_pose(self) -> Float[Array, "3"] | Float[Array, "7"]:
        return self.params.base_pose

    @property
    def base_transform(self) -> Float[Array, "3 3"] | Float[Array, "4 4"]:
        convert = (
            poses.planar_pose_to_transform if self.is_planar else poses.quaternion_pose_to_transform
        )
        return convert(self.base_pose)

    @numerical
    def forward_kinematics(self, q: Coordinates, s: Place) -> Array:
        """The pose of the backbone at `s`."""
        return self._frame(q, s).public_pose()

    @numerical
    def forward_kinematics_batched(self, q: Coordinates, s_ps: Points) -> Array:
        """The pose at each of the arc lengths `s_ps`."""
        return at_each(lambda s: self.forward_kinematics(q, s), s_ps)

    @numerical
    def forward_kinematics_tips(self, q: Coordinates) -> Array:
        """The pose at the end of each segment."""
        return self._at_tips(q, Frame.public_pose)

    @numerical
    def jacobian_tips(self, q: Coordinates) -> Jacobians:
        """The inertial Jacobian at the end of each segment."""
        return self._at_tips(q, Frame.inertial_jacobian)

    @numerical
    def jacobian_inertialframe(self, q: Coordinates, s: Place) -> Jacobian:
        """From q̇ to the angular velocity and the velocity of the point at `s`, in world axes."""
        return self._frame(q, s).inertial_jacobian()

    @numerical
    def jacobian_bodyframe(self, q: Coordinates, s: Place) -> Jacobian:
        """From q̇ to the twist g⁻¹ġ of the section at `s`."""
        return self._frame(q, s).body_jacobian()

    @numerical
    def jacobian_and_time_derivative_inertialframe(
        self, q: Coordinates, qd: Coordinates, s: Place
    ) -> tuple[Jacobian, Jacobian]:
        """(J, J̇) of the inertial Jacobian."""
        return jax.jvp(lambda q: self._frame(q, s).inertial_jacobian(), (q,), (qd,))

    @numerical
    def jacobian_and_time_derivative_bodyframe(
        self, q: Coordinates, qd: Coordinates, s: Place
    ) -> tuple[Jacobian, Jacobian]:
        """(J, J̇) of the body Jacobian."""
        return jax.jvp(lambda q: self._frame(q, s).body_jacobian(), (q,), (qd,))

    @numerical
    def jacobian_inertialframe_batched(self, q: Coordinates, s_ps: Points) -> Jacobians:
        """The inertial Jacobian at each of `s_ps`."""
        return at_each(lambda s: self.jacobian_inertialframe(q, s), s_ps)

    @numerical
    def jacobian_bodyframe_batched(self, q: Coordinates, s_ps: Points) -> Jacobians:
        """The body Jacobian at each of `s_ps`."""
        return at_each(lambda s: self.jacobian_bodyframe(q, s), s_ps)

    @numerical
    def jacobian_and_time_derivative_inertialframe_batched(
        self, q: Coordinates, qd: Coordinates, s_ps: Points
    ) -> tuple[Jacobians, Jacobians]:
        """The inertial (J, J̇) at each of `s_ps`."""
        return at_each(lambda s: self.jacobian_and_time_derivative_inertialframe(q, qd, s), s_ps)

    @numerical
    def jacobian_and_time_derivative_bodyframe_batched(
        self, q: Coordinates, qd: Coordinates, s_ps: Points
    ) -> tuple[Jacobians, Jacobians]:
        """The body (J, J̇) at each of `s_ps`."""
        return at_each(lambda s: self.jacobian_and_time_derivative_bodyframe(q, qd, s), s_ps)

    jacobian = jacobian_inertialframe
    jacobian_batched = jacobian_inertialframe_batched
    jacobian_and_time_derivative = jacobian_and_time_derivative_inertialframe
    jacobian_and_time_derivative_batched = jacobian_and_time_derivative_inertialframe_batched

    # Jitted, so that a kernel traces and evaluates it once however often it asks.
    @filtered_jit
    def _chain(self) -> Chain:
        chain = self._describe()
        return (
            dataclasses.replace(chain, masses=stack_masses(chain, self.masses))
            if self.masses
            else chain
        )

    @property
    def _size(self) -> Scalar:
        """The length [m] by which its motions are judged."""
        return self.length

    def _check_place(self, name: str, place: Any, within: bool = True) -> None:
        """Refuse a site that it does not have; and an arc length past its end, if `within`."""
        if isinstance(place, Site):
            raise TypeError(
                f"`{name}` must be an arc length: only an Assembly has parts for a Site to name, "
                f"and this is a {type(self).__name__}."
            )
        if within:
            check_on_backbone(name, place, self.segment_length)

    def _check_parts(self, name: str, parts: Sequence[str] | None) -> None:
        """Refuse the names of parts that it does not have."""
        if parts:
            raise ValueError(
                f"`{name}` names the parts of an Assembly, and this is a {type(self).__name__}."
            )

    def _check_contact(self) -> None:
        """Refuse contact if it has nothing that could touch."""

    def _segments_of(self, parts: Sequence[str] | None) -> tuple[bool, ...]:
        """For each segment of the chain, whether it belongs to those parts. None stands for all."""
        anatomy = self._anatomy()
        return tuple(anatomy.chosen(parts)[anatomy.part_of_segment].tolist())

    def _cut_at(self, s: Any) -> tuple[Int[Array, ""], Scalar, Bool[Array, " segment"]]:
        """The segment that holds s, the fraction of it, and which other segments lie beyond."""
        segment, X = self._chain().place(s)
        return segment, X, segment < np.arange(len(self._chain().segment_length))

    def _shapes(self) -> list:
        """Those of all its rigid bodies."""
        return [shape for payload in self.masses for shape in payload.shape]

    def _check_payload(self, payload: PointMass) -> None:
        self._check_place("s", payload.s)
        payload._check_for(self.is_planar)

    def _places(self, places: Sequence) -> Places:
        return self._chain().sections(jnp.asarray(places))

    def _locate(self, q: Coordinates, places: Sequence) -> Located:
        return Located.of(self._swept(q), self._places(places))

    def _swept(self, q: Coordinates) -> Sweep:
        return sweep(self._chain(), State.at_rest(q))

    def _skin(self) -> Skin:
        """Its radii are of circles round the sections, read clear of the segments' borders."""

        def outline(s: Scalar) -> Float[Array, "3"]:
            """That radius, and the section's reach along y and along z."""
            shape, sizes = self.cross_section_geometry(jnp.zeros(self.num_dofs), s)
            is_box = shape == CrossSectionGeometry.RECTANGULAR
            diagonal = jnp.sqrt(jnp.where(is_box, sizes @ sizes, 1.0))
            sizes = jnp.broadcast_to(sizes, (2,))
            in_box = jnp.append(diagonal, sizes) / 2
            return jnp.where(is_box, in_box, jnp.append(sizes.max(), sizes))

        chain = self._chain()
        lengths, joint = chain.segment_length, chain.runs[0].shape
        starts = jnp.cumsum(lengths) - lengths
        inside = starts[:, None] + lengths[:, None] * np.array([0.1, 0.9])
        near, far = map_over(outline, inside.ravel()).reshape(-1, 2, 3).swapaxes(0, 1)
        at_ends = jnp.stack([near - (far - near) / 8, far + (far - near) / 8], axis=1)
        radii = at_ends[..., 0]
        # A mounted base may stand on an obstacle, into which its ball would reach.
        slides = isinstance(joint, Joint) and jnp.any(joint.screws[0, 3:] != 0)
        hidden = jnp.full_like(lengths, jnp.where(slides, 0.0, radii[0, 0]))
        # Only where a path could run from one segment into the next is the backbone unbroken.
        breaks = np.append(True, np.full(len(lengths), not self._supports_threadlike))
        breaks[[-1, *(run.segments[0] for run in chain.runs if not run.spans_segment)]] = True
        caps = tuple(itertools.pairwise(breaks.tolist()))
        sizes = at_ends[..., 1:], self._areas(radii), jnp.full_like(lengths, lengths.sum())
        return Skin(radii, starts, hidden, *sizes, caps, self._section_kinds())

    def _areas(self, radii: Float[Array, "segment 2"]) -> Float[Array, "segment 3"]:
        """Of the material at the start, the middle and the end of each segment."""
        return np.pi * (radii @ np.array([[1, 0.5, 0], [0, 0.5, 1]])) ** 2

    def _section_kinds(self) -> tuple[str, ...]:
        return ("circle",) * len(self._chain().segment_length)

    def _anatomy(self) -> Anatomy:
        return anatomy_with_payloads(self._chain(), self.masses)

    def _frame(self, q: Coordinates, s: Place) -> Frame:
        return frame_at(self._chain(), q, jnp.asarray(s))

    def _at_tips(self, q: Coordinates, view: Callable[[Frame], Array]) -> Array:
        chain = self._chain()
        segments = np.arange(len(chain.segment_length), dtype=np.int32)
        return map_over(lambda segment: view(frame_in(chain, q, segment, 1.0)), segments)

    def _along_rod(self, q: Coordinates, step: Callable, carry: PyTree) -> tuple[Any, Any]:
        return along_rod(self._chain(), q, step, carry)

    def _along_segments(self, q: Coordinates, step: Callable, carry: PyTree) -> tuple[Any, Any]:
        return along_segments(self._chain(), q, step, carry)

    def _element_frames(self, q: Coordinates) -> tuple[Float[Array, "elements 4 4"], ...]:
        return tuple(frames.pose.matrix() for frames in element_frames(self._chain(), q))
