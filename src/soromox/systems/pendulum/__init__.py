"""Planar chains of rigid links on elastic joints."""

from soromox.systems.pendulum._robot import Pendulum
from soromox.systems.pendulum.params import PendulumParams

__all__ = ["Pendulum", "PendulumParams"]
