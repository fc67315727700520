"""What inverse statics does for sliding rods. At rest, nothing is exposed that could reach."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.analysis.statics._targets import Targets
from soromox.mechanics.sliding.interface import Drives
from soromox.native import fuse
from soromox.systems import SoftRobot
from soromox.systems.interface import model_of
from soromox.systems.statics.interface import Channels

__all__ = ["fed_toward", "with_feed_weights", "with_scattered_servos", "with_servo_efforts"]

# A feed by this fraction of the robot's length counts as much as a turn by a radian. If feeds were
# cheaper, the search would end where two tips meet, and the derivatives jump there.
_FEED_PER_TURN = 0.03


def _drives(robot: SoftRobot) -> Drives:
    (drives,) = model_of(robot).constraints
    assert isinstance(drives, Drives)
    return drives


@fuse
def fed_toward(robot: SoftRobot, targets: Targets) -> Channels:
    """The innermost rod is as long as the farthest target is away. The others are staggered."""
    drives = _drives(robot)
    count, reach = len(drives.lengths), drives.lengths.min() / 2
    if targets.position is not None:
        reach = jnp.linalg.norm(targets.position - robot.base_pose[4:], axis=-1).max()
    feeds = jnp.minimum(reach * (1 - np.arange(count) / count), drives.lengths)
    return robot.rest_input().at[np.array(drives.inputs[1::2])].set(feeds)


def with_servo_efforts(robot: SoftRobot, efforts: Channels, travel: Channels) -> Channels:
    """The effort of a servo is its `travel` from where the search has started."""
    inputs = np.array(_drives(robot).inputs)
    units = jnp.tile(jnp.stack([1.0, _FEED_PER_TURN * robot.length]), len(inputs) // 2)
    return efforts.at[inputs].set(travel[inputs] / units)


def with_scattered_servos(
    robot: SoftRobot, us: Float[Array, "start channels"], first: Channels
) -> Float[Array, "start channels"]:
    """With any turns. The outer rods may end anywhere, up to a little past the innermost."""
    inputs, rng = np.array(_drives(robot).inputs), np.random.default_rng(0)
    turns, fractions = rng.uniform(size=(2, len(us), len(inputs) // 2))
    fractions = np.where(np.arange(len(inputs) // 2) == 0, 1.0, 1.2 * fractions)
    us = us.at[:, inputs[::2]].set(np.pi * (2 * turns - 1))
    return us.at[:, inputs[1::2]].set(first[inputs[1]] * fractions)


def with_feed_weights(
    robot: SoftRobot, weights: Float[np.ndarray, " channels"], us: Float[np.ndarray, "n channels"]
) -> Float[np.ndarray, " channels"]:
    """The longest feed among these inputs counts as much as half a turn.

    The length of the rods would be no measure, since most of it may stay behind the port.
    """
    feeds = np.isin(np.arange(len(weights)), _drives(robot).inputs[1::2])
    longest = max(us[:, feeds].max(), _FEED_PER_TURN * float(robot.length))
    return np.where(feeds, np.pi / longest, weights)
