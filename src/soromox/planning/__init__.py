"""Inputs that minimise a cost: for a whole motion, anew at each step, or about an equilibrium."""

from soromox.planning._lqr import lqr
from soromox.planning._mpc import MPC, MPCMemory
from soromox.planning._trajectory import Plan, optimize_trajectory

__all__ = ["MPC", "MPCMemory", "Plan", "lqr", "optimize_trajectory"]
