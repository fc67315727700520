"""Tasks for reinforcement learning. Importing this package registers them with Gymnasium."""

import importlib.util
from typing import TYPE_CHECKING

from soromox._base.lazy import on_first_use
from soromox.envs._grasp import grasp_task
from soromox.envs._push import push_task
from soromox.envs._reach import reach_task
from soromox.envs._swim import swim_task
from soromox.envs._task import Episode, Outcome, Task

if TYPE_CHECKING:  # Only these need Gymnasium.
    from soromox.envs._gymnasium import TaskEnv, TaskVectorEnv

__all__ = [
    "Episode",
    "Outcome",
    "Task",
    "TaskEnv",
    "TaskVectorEnv",
    "grasp_task",
    "push_task",
    "reach_task",
    "swim_task",
]

__getattr__, __dir__ = on_first_use(globals(), "_gymnasium")

if importlib.util.find_spec("gymnasium"):
    from soromox.envs._gymnasium import register

    register("Reach-v0", reach_task, max_episode_steps=100)
    register("Push-v0", push_task, max_episode_steps=150)
    register("Swim-v0", swim_task, max_episode_steps=250)
    register("Grasp-v0", grasp_task, max_episode_steps=100)
