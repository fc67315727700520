"""Inputs that minimise a cost, or that lead a robot past obstacles."""

from soromox.planning._lqr import lqr
from soromox.planning._mpc import MPC, MPCMemory
from soromox.planning._path import plan_path
from soromox.planning._trajectory import Plan, optimize_trajectory

__all__ = ["MPC", "MPCMemory", "Plan", "lqr", "optimize_trajectory", "plan_path"]
