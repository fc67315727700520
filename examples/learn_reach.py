"""PPO learns Reach-v0 in some minutes. Writes output/learn_reach.png.

The library is Jaxnasium, which trains inside one `jit`: pip install "jaxnasium[algs]"
"""

import argparse
import time
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import jaxnasium
import matplotlib.pyplot as plt
import numpy as np
from jaxnasium.algorithms import PPO
from jaxnasium.algorithms.architectures import MLP

import soromox.envs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=4_000_000, help="of the robot, to learn from")
steps = parser.parse_args().steps

began = time.perf_counter()
envs = gymnasium.make_vec("soromox/Reach-v0", num_envs=256)
task: soromox.envs.Task = envs.task
length = envs.spec.max_episode_steps


class Reach(jaxnasium.Environment):
    """The task's pure functions, under the names that the library calls."""

    observation_space = jaxnasium.Box(-np.inf, np.inf, envs.single_observation_space.shape)
    action_space = jaxnasium.Box(-1, 1, envs.single_action_space.shape)

    def reset_env(self, key):
        episode, outcome = task.reset(key)
        return outcome.observation, episode

    def step_env(self, key, episode, action):
        episode, outcome = task.step(episode, action)
        is_late = episode.state.t > (length - 0.5) * task.model.dt
        ends = outcome.terminated, outcome.failed | is_late
        return jaxnasium.TimeStep(outcome.observation, outcome.reward, *ends, {}), episode


network = dict(body=MLP.with_params(hidden_sizes=(64, 64), activation=jnp.tanh))
ppo = PPO(
    total_timesteps=steps,
    num_envs=256,
    num_steps=32,
    num_minibatches=8,
    learning_rate_start=2e-3,
    learning_rate_end=1e-5,
    ent_coef_start=0.0,
    ent_coef_end=None,
    gamma=0.95,
    actor_kwargs=network,
    critic_kwargs=network,
    log_function=None,
)
agent, returns = ppo.train(jax.random.key(0), jaxnasium.LogWrapper(Reach()))
returns = np.asarray(returns)
print(f"{steps:,} steps took {time.perf_counter() - began:.0f} s, compilation included.")
print(f"That was {time.process_time():.0f} s of processor time, over all cores.")

# The policy is judged through Gymnasium, over one episode of each member.
policy = jax.jit(jax.vmap(lambda x: agent.get_action(jax.random.key(0), x, deterministic=True)))
(observations, _), misses = envs.reset(seed=1), []
for _ in range(length):
    observations, _, _, _, info = envs.step(policy(observations))
    misses.append(1e3 * info["distance"])
print(f"An episode ends {misses[-1].mean():.1f} mm from its target, in the mean.")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
left.plot(np.linspace(0, steps / 1e6, len(returns)), np.where(returns < 0, returns, np.nan), ".")
left.set(xlabel="millions of steps", ylabel="return of an episode")
times = float(task.model.dt) * np.arange(1, length + 1)
right.fill_between(times, *np.percentile(misses, [10, 90], axis=1), alpha=0.3, label="10 to 90 %")
right.semilogy(times, np.median(misses, axis=1), label="median")
right.set(xlabel="t [s]", ylabel="distance from the target [mm]")
right.legend()
Path("output").mkdir(exist_ok=True)
figure.savefig("output/learn_reach.png", dpi=90)
