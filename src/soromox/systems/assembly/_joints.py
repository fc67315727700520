"""What acts on the joints of parts: their drives and their limits."""

from collections.abc import Sequence
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.mechanics.interface import (
    SERVO_FREQUENCY,
    Block,
    Blocks,
    Chain,
    Constraint,
    Coordinates,
    Gaps,
    Instant,
    Linearized,
    Loading,
    Scalar,
    State,
    StateForce,
    Sweep,
    norm,
    scattered,
)
from soromox.native.interface import call_when, frozen, joined, take
from soromox.systems.assembly._members import Member, Members
from soromox.systems.assembly._part import Mimic, Part

__all__ = ["JointForces", "Limits", "Servos", "all_within_limits"]

Own = Float[Array, " k"]

# Both are in radians, or for a translation, in units of the assembly's size.
_LIMIT_DEPTH = 1e-4  # by which a stop gives under the assembly's whole weight
_LIMIT_SPEED = 0.01  # per second; a joint that leaves its stop this fast feels no push


def within_limits(part: Part, q: Own) -> Own:
    """q, clipped to the part's limits.

    Unlike `jnp.clip`, it has its full slope right on a limit, where an optimiser often starts.
    """
    if part.limits is None:
        return q
    lower, upper = part.limits
    return jnp.where(q < lower, lower, jnp.where(q > upper, upper, q))


def all_within_limits(members: Members, q: Coordinates) -> Coordinates:
    """The coordinates of a whole assembly, clipped likewise."""
    for member in members:
        if member.part.limits is not None:
            own = np.array(member.joint_coordinates)
            q = q.at[own].set(within_limits(member.part, q[own]))
    return q


@final
class JointForces(StateForce):
    """The force drives. Each of these inputs is the force on one of these coordinates."""

    inputs: tuple[int, ...] = eqx.field(static=True)
    coordinates: tuple[int, ...] = eqx.field(static=True)

    @property
    def has_dense_slope(self) -> bool:
        return False

    def of_state(self, state: State, now: Instant) -> Loading:
        return Loading(self.of_input(now.u, len(state.q)))

    def of_input(self, u: Float[Array, " channels"], num_dofs: int) -> Coordinates:
        return scattered(take(u, self.inputs), np.array(self.coordinates), num_dofs)


@final
class Servos(Constraint):
    """Joints that follow an input, a function of time or another joint. No load deflects them."""

    followers: tuple[Member, ...]
    leaders: tuple[Member | None, ...]  # for each follower, the member that it mimics, or None

    frequency: ClassVar[float] = SERVO_FREQUENCY

    @staticmethod
    def of(members: Members) -> "Servos":
        followers = tuple(x for x in members if x.part.drive not in (None, "force"))
        drives = (member.part.drive for member in followers)
        leaders = tuple(members[x.part] if isinstance(x, Mimic) else None for x in drives)
        return Servos(followers, leaders)

    @property
    def coordinates(self) -> list[int]:
        return [i for member in self.followers for i in member.joint_coordinates]

    @property
    def num_rows(self) -> int:
        return len(self.coordinates)

    @property
    def coupled_coordinates(self) -> list[int]:
        return self.coordinates + [i for x in self.leaders if x for i in x.joint_coordinates]

    def targets(self, state: State, now: Instant) -> State:
        """Where the joints are to be, and the rates of that."""

        def target(member: Member, leader: Member | None) -> State:
            part, drive = member.part, member.part.drive
            if isinstance(drive, Mimic) and leader is not None:
                q, qd, qdd = (drive.multiplier * x for x in take(state, leader.joint_coordinates))
                return State(q + drive.offset, qd, qdd)
            if not callable(drive):
                return State.at_rest(within_limits(part, take(now.u, member.joint_inputs)))
            path = lambda t: within_limits(part, part._path_at(drive, t))
            tick = jnp.ones_like(now.t)
            with_rate = lambda t: jax.jvp(path, (t,), (tick,))
            (q, qd), (_, qdd) = jax.jvp(with_rate, (now.t,), (tick,))
            return State(q, qd, qdd)

        return joined(list(map(target, self.followers, self.leaders)))

    def gaps(self, sweep: Sweep, now: Instant) -> Gaps:
        def gaps(state: State) -> State:
            return jax.tree.map(
                jnp.subtract, take(state, self.coordinates), self.targets(state, now)
            )

        transposed = jax.vjp(lambda q: gaps(sweep.state._replace(q=q)).q, sweep.state.q)[1]
        value, rate, acceleration = gaps(sweep.state)
        return Gaps(value, rate, acceleration, lambda multipliers: transposed(multipliers)[0])


@final
class Limits(StateForce):
    """Stiff stops that push but never pull, and from which nothing bounces.

    At the depth δ past a limit, the push is (δ / `_LIMIT_DEPTH`)² max(1 + δ̇ / `_LIMIT_SPEED`, 0)
    times the assembly's weight, or for an angle, times its weight and its size.

    It grows with the square of the depth, so it has no kink where it sets in. At a kink, a
    derivative's acceleration would jump by more than any step can resolve.
    """

    lower: Float[Array, " limited"]
    upper: Float[Array, " limited"]
    weight: Scalar  # of the whole assembly [N]
    size: Scalar
    coordinates: tuple[int, ...] = eqx.field(static=True)
    is_angle: tuple[bool, ...] = eqx.field(static=True)

    @staticmethod
    def of(members: Sequence[Member], chain: Chain) -> "Limits":
        limits = [member.part.limits for member in members if member.part.limits is not None]
        lower, upper = joined(limits)
        weight = chain.total_mass() * jnp.maximum(norm(chain.gravity), 9.81)
        coordinates = tuple(i for member in members for i in member.joint_coordinates)
        is_angle = tuple(x for m in members for x in m.part.joint._kind()._is_angle)
        return Limits(lower, upper, weight, chain.extent, coordinates, is_angle)

    @property
    def has_dense_slope(self) -> bool:
        return False

    @property
    def is_smooth(self) -> bool:
        return False

    def of_state(self, state: State, now: Instant) -> Loading:
        q, qd, _ = take(state, self.coordinates)
        is_beyond = jnp.any((q < self.lower) | (q > self.upper))
        force = call_when(is_beyond, Limits._push, self, q, qd)
        return Loading(scattered(force, np.array(self.coordinates), len(state.q)))

    def linearize(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> Linearized:
        limits, (q, qd, _) = frozen((self, take(sweep.state, self.coordinates)))
        changes = jnp.full_like(q, gamma_h**2), jnp.full_like(q, gamma_h)
        slopes = -jax.jvp(limits._push, (q, qd), changes)[1]
        by_run = sweep.chain.split(
            scattered(slopes, np.array(self.coordinates), len(sweep.state.q))
        )
        blocks = [Block(own[:, :, None] * np.eye(own.shape[1])) for own in by_run]
        return Linearized(self.apply(sweep, now), (Blocks(blocks),))

    def _push(self, q: Array, qd: Array) -> Array:
        unit = jnp.where(np.array(self.is_angle), 1.0, self.size)  # a coordinate's natural unit
        bound = jnp.where(q < self.lower, self.lower, jnp.where(q > self.upper, self.upper, q))
        depth, speed = (q - bound) / unit, qd / unit
        resistance = jnp.maximum(1 + jnp.sign(depth) * speed / _LIMIT_SPEED, 0.0)
        push = depth * jnp.abs(depth) / _LIMIT_DEPTH**2 * resistance
        return -self.weight * self.size / unit * push
