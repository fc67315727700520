"""A small policy learns Grasp-v0 by the cross-entropy method. Writes output/learn_grasp.png.

Each generation draws some policies, runs one episode of each in a single batch, and draws the next
generation near the best of them. An episode succeeds if the ball ends near its target.
"""

import argparse
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

from soromox.envs import grasp_task

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--generations", type=int, default=20)
parser.add_argument("--members", type=int, default=32, help="of each generation")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

STEPS, NEAR = 100, 0.005  # of an episode; m, for a target that is 48 mm above the ball's start

began = time.perf_counter()
task = grasp_task()


def act(policy, observation, action):
    """The policy moves the palm's lift, and one tension for all fingers, a little in each step."""
    way_to_target = observation[-1]  # upward
    lift_rate, tension_rate = jnp.tanh(policy @ jnp.array([1, way_to_target, *action[:2]]))
    return jnp.clip(action + jnp.array([0.03 * lift_rate] + [0.2 * tension_rate] * 3), -1, 1)


@jax.jit
@jax.vmap
def run_episodes(policy, key):
    """The return, and the ball's distance from its target after each step."""

    def step(carry, _):
        episode, outcome, action = carry
        action = act(policy, outcome.observation, action)
        episode, outcome = task.step(episode, action)
        results = outcome.reward, outcome.failed, outcome.info["distance"]
        return (episode, outcome, action), results

    start = *task.reset(key), -jnp.ones(4)  # The palm is down, and the fingers are slack.
    rewards, failed, distances = jax.lax.scan(step, start, length=STEPS)[1]
    return jnp.where(failed.any(), -jnp.inf, rewards.sum()), distances


rng, history = np.random.default_rng(options.seed), []
mean = np.zeros((2, 4))
spread = np.full_like(mean, 1.0)
new_keys = lambda: jax.random.split(jax.random.key(rng.integers(2**31)), options.members)
for generation in range(options.generations):
    policies = mean + spread * rng.normal(size=(options.members, *mean.shape))
    returns = np.asarray(run_episodes(policies, new_keys())[0])
    best = policies[np.argsort(-returns)[: options.members // 4]]
    mean, spread = best.mean(axis=0), (spread + best.std(axis=0)) / 2
    history.append(np.median(returns))
    print(f"Generation {generation}: the median return is {history[-1]:.1f}.", flush=True)
print(f"Learning took {time.perf_counter() - began:.0f} s, compilation included.")
print(f"That was {time.process_time():.0f} s of processor time, over all cores.")

# The mean policy is judged on new episodes.
distances = np.asarray(run_episodes(np.tile(mean, (options.members, 1, 1)), new_keys())[1])
successes, miss = np.sum(distances[:, -1] < NEAR), 1e3 * distances[:, -1].mean()
print(f"{successes} of {options.members} episodes succeed. The mean miss is {miss:.1f} mm.")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
left.plot(history, "o-")
left.set(xlabel="generation", ylabel="median return of an episode")
right.plot(float(task.model.dt) * np.arange(1, STEPS + 1), 1e3 * distances.T, "C0", alpha=0.3)
right.set(xlabel="t [s]", ylabel="distance of the ball from its target [mm]")
Path("output").mkdir(exist_ok=True)
figure.savefig("output/learn_grasp.png", dpi=90)
