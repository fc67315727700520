"""A catheter of 1.26 m is fed from its sheath into an airway, steered into a branch, and turned."""

from collections.abc import Iterator

import numpy as np

from . import ours
from .scene import Scene

DURATION, SAVE_DT = 16.0, 0.2  # s
RADIUS, SHEATH_RADIUS, FRICTION = 1e-3, 1.3e-3, 0.2  # lengths in m
# From the handle to the tip: the number of segments, the length of each [m] and its modulus [Pa].
SECTIONS = (4, 0.225, 1e9), (8, 0.0375, 1e9), (3, 0.02, 1e8)
TURN, FEED, TENSION = 2 * np.pi, 0.25, 1.5  # rad, m and N
# The trunk runs along x, bends round `BEND_CENTER` to y, and forks toward ±z. Lengths are in m.
TRUNK_RADIUS, BRANCH_RADIUS, BEND_RADIUS, BRANCH_ANGLE = 5e-3, 3.5e-3, 0.06, 0.6
BEND_CENTER, FORK = np.array([0.04, 0.06, 0]), np.array([0.1, 0.12, 0])


def _from_trunk(points: np.ndarray) -> np.ndarray:
    """The distance [m] from the trunk's centre line."""
    x, y, z = (points - BEND_CENTER).T
    in_bend = np.hypot(x, y) - BEND_RADIUS
    before = y + BEND_RADIUS
    after = np.hypot(x - BEND_RADIUS, np.maximum(points[:, 1] - FORK[1], 0))
    return np.hypot(np.select([x < 0, y > 0], [before, after], in_bend), z)


def _from_branch(points: np.ndarray, side: int) -> np.ndarray:
    """The distance [m] from a branch's centre line."""
    direction = np.array([0, np.cos(BRANCH_ANGLE), side * np.sin(BRANCH_ANGLE)])
    along = np.maximum((points - FORK) @ direction, 0)
    return np.linalg.norm(points - FORK - along[:, None] * direction, axis=1)


def airway() -> tuple[np.ndarray, np.ndarray]:
    """Its vertices and faces, from a grid of 1 mm whose borders leave the three ends open."""
    import igl

    x, y, z = np.arange(-5, 111), np.arange(-10, 221), np.arange(-85, 86)
    points = 1e-3 * np.stack(np.meshgrid(z, y, x, indexing="ij")[::-1], axis=-1).reshape(-1, 3)
    walls = [_from_trunk(points) - TRUNK_RADIUS]
    walls += [_from_branch(points, side) - BRANCH_RADIUS for side in (1, -1)]
    fillet = 5e-4  # m
    union = -fillet * np.logaddexp.reduce(-np.array(walls) / fillet)
    return igl.marching_cubes(union, points, len(x), len(y), len(z), 0.0)[:2]


def inputs(t):
    """The turn, the feed and the tendon's tension."""
    import jax.numpy as jnp

    begins, lasts = np.array([10.0, 0, 5]), np.array([6.0, 10, 1])
    progress = jnp.clip((t - begins) / lasts, 0, 1)
    return np.array([TURN, FEED, TENSION]) * (3 * progress**2 - 2 * progress**3)


def scene(resolution: int | None = None) -> Scene:
    """The tip is observed. The catheter bends and twists, but does not stretch or shear."""
    from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
    from soromox.environment import Contact, Mesh, Tube
    from soromox.systems import PCS, Assembly, JointSpec, Part, PCSParams, PCSStructure, Site

    counts, *columns = zip(*SECTIONS, strict=True)
    length, modulus = (np.repeat(column, counts) for column in columns)
    segments = sum(counts)
    params = PCSParams.horizontal(
        length=length,
        radius=np.full(segments, RADIUS),
        density=np.full(segments, 1200.0),
        young_modulus=modulus,
        shear_modulus=modulus / 2.8,
        material_damping_coefficient=modulus / 1000,
        reference_strain=np.tile([0.0, 0, 0, 1, 0, 0], segments),
    )
    soft_end = dict(start_segment_index=segments - counts[-1], end_segment_index=segments - 1)
    tendon = ThreadlikeActuator.tendons(
        ThreadlikeRouting.linear(intercept=[0, 0, 0.7 * RADIUS], **soft_end)
    )
    angular = PCSStructure(strain_selector=np.tile(np.arange(6) < 3, segments).tolist())
    handle = dict(on=Site("world", position=[-length.sum(), 0, 0]), drive="position")
    catheter = PCS(params, angular, actuators=tendon)
    robot = Assembly([Part("catheter", catheter, joint=JointSpec.cylindrical("x"), **handle)])
    walls = Mesh(airway(), inside=True), Tube([-1.3, 0, 0], [0, 0, 0], SHEATH_RADIUS)

    return Scene(
        robot=robot,
        contact=Contact(walls, friction=FRICTION, resolution=resolution),
        input=inputs,
        observe=lambda q: robot.forward_kinematics(q, Site("catheter"))[:3, 3],
        duration=DURATION,
        save_dt=SAVE_DT,
    )


def our_run() -> Iterator[dict]:
    """With default arguments. The tip must end in the branch to which the tendon steers it."""
    for found in ours.rollout(scene):
        tip = found["result"][-1:]
        if not _from_branch(tip, 1) < BRANCH_RADIUS < _from_branch(tip, -1):
            raise RuntimeError(f"The tip ends at {tip[0]} m, outside the upper branch.")
        yield found
