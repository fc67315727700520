"""Balls that lie apart on a floor, and could meet each other. The cost should be linear in them."""

import numpy as np

from .scene import Scene

RADIUS, MASS, SPACING, PER_ROW = 0.025, 0.02, 0.1, 5  # m and kg


def scene(resolution: int | None = None, count: int = 20) -> Scene:
    """The last ball's centre is observed."""
    from soromox.environment import Contact, Plane, Sphere
    from soromox.systems import Assembly, JointSpec, Part, RigidBody, Site

    ball, parts = RigidBody(Sphere([0, 0, 0], RADIUS), mass=MASS), []
    for index in range(count):
        place = Site("world", position=[*SPACING * np.array(divmod(index, PER_ROW)), RADIUS])
        parts.append(Part(f"ball_{index}", ball, on=place, joint=JointSpec.free()))
    robot, floor = Assembly(parts), Plane([0, 0, 0], [0, 0, 1])
    return Scene(
        robot=robot,
        contact=Contact(floor, friction=0.5, self_contact=True, resolution=resolution),
        input=None,
        observe=lambda q: robot.forward_kinematics(q, Site(parts[-1].name))[:3, 3],
        duration=1.0,
        save_dt=0.01,
    )
