"""Pictures of an episode."""

import numpy as np

from soromox.envs._task import Episode, Task

__all__ = ["picture"]

_WIDTH, _HEIGHT = 640, 480
_TARGET_COLOR, _INVISIBLE = (0.85, 0.2, 0.15, 1.0), (1.0, 1.0, 1.0, 0.0)


def picture(task: Task, episode: Episode, first: Episode) -> np.ndarray:
    """The robot and its loads, and a ball at `environment_state["target"]` if there is one.

    Two invisible balls round the robot's `first` state keep the view still.
    """
    from soromox.rendering import MatplotlibRenderer

    robot, state = task.robot_of(episode), episode.state
    n, size = robot.num_dofs, float(robot.length)
    center = np.asarray(robot.center_of_mass(first.state.y[:n]))
    points, colors = [center - 0.6 * size, center + 0.6 * size], [_INVISIBLE] * 2
    if isinstance(goal := state.environment_state, dict) and "target" in goal:
        points, colors = [*points, np.asarray(goal["target"])], [*colors, _TARGET_COLOR]
    return MatplotlibRenderer(robot, _WIDTH, _HEIGHT).render_frame(
        state.y[:n],
        loads=task.model.loads,
        static_spheres_positions=np.array(points),
        static_spheres_radii=0.025 * size,
        static_spheres_colors=np.array(colors),
    )
