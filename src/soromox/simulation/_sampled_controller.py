"""Controllers that live in discrete time."""

import abc
from typing import NamedTuple

import equinox as eqx
from jaxtyping import Array, PyTree

from soromox.simulation._state import SystemState

__all__ = ["SAMPLED_ONLY", "Replacement", "SampledController", "is_replacement"]

SAMPLED_ONLY = "`controller` works in discrete time, so it needs `rollout_discrete_closed_loop_to`."


class Replacement(NamedTuple):
    """Stands for the rate of a controller's state, and holds that state's next value instead."""

    value: PyTree


def is_replacement(node: PyTree) -> bool:
    return isinstance(node, Replacement)


class SampledController(eqx.Module):
    """A controller whose memory jumps at each sample, and has no rate."""

    def check_period(self, control_dt: float) -> None:
        """Refuse a time between samples that it was not built for."""

    @abc.abstractmethod
    def first_memory(self, state: SystemState) -> PyTree:
        """That with which a rollout from this state starts: its `control_state`, or a fresh one."""

    @abc.abstractmethod
    def act(self, state: SystemState, memory: PyTree) -> tuple[Array, PyTree]:
        """The whole input, and the next memory."""

    def __call__(self, state: SystemState) -> tuple[Array, Replacement]:
        """As a controller of `rollout_discrete_closed_loop_to`, with `control_state` as memory."""
        u, memory = self.act(state, state.control_state)
        # The rollout adds the feed-forward `state.u`.
        return u if state.u is None else u - state.u, Replacement(memory)
