"""How far a robot is from the exact rod, by a comparison with itself on a much finer mesh."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from soromox.analysis.statics._statics import Equilibrium, find_equilibrium, required
from soromox.environment import Load
from soromox.mechanics.interface import Coordinates, Scalar, body_of
from soromox.native import fuse
from soromox.native.interface import stored_jit
from soromox.systems import GVS, SoftRobot
from soromox.systems.refinement import interface as meshing
from soromox.systems.refinement.interface import Mesh, count_dofs, count_soft, cut
from soromox.systems.statics.interface import Balance

__all__ = [
    "AFFORDABLE_DOFS",
    "Reference",
    "discretization_error",
    "frequency_errors",
    "keeps_family",
    "rest_of",
    "shape_error",
    "vibrating",
]

# The reference is the finest of a few meshes that has at most about so many coordinates. Beyond
# that, its dense matrices take longer to factorise than its kernel takes to compile.
AFFORDABLE_DOFS = 600
# Its rods have at least so many pieces, if their strains can vary and if they cannot.
_FEWEST_VARYING, _FEWEST_CONSTANT = 4, 32
_MANY_PIECES = 8  # With so many, linear strains are fine enough. Fewer get parabolas at least.
_STILL = 1e-9  # of the robot's size. A robot that moves by less is taken not to move.


def discretization_error(
    robot: SoftRobot, u: ArrayLike | None = None, *, loads: Any = ()
) -> Scalar:
    """How far the robot's equilibrium is from the exact rod's, over its largest displacement.

    Both are the greatest along all backbones, and the displacement counts from the undeformed
    shape. The estimate is within a factor of 2. It solves the same problem on a much finer mesh,
    and fails where `static_equilibrium` does. A robot without a mesh has no such error.
    """
    balance = Balance.of(robot, u, loads)
    if not meshing.has_mesh(robot):
        return jnp.zeros(())
    rest = required(balance, _find_equilibrium(balance))
    reference = Reference.of(robot, balance.loads)
    exact = reference.equilibrium(rest, balance.u, balance.loads)
    return shape_error(robot, rest.q, reference.robot, exact.q)[0]


# The commands check a mesh in every run. Kept on disk, this is traced only in the first.
_find_equilibrium = stored_jit(find_equilibrium)


def rest_of(robot: SoftRobot, u: ArrayLike, loads: tuple) -> Equilibrium:
    """Its equilibrium, which may not have converged."""
    return _find_equilibrium(Balance.of(robot, u, loads))


class Reference(NamedTuple):
    """A robot on so much finer a mesh that it can stand for the exact rod.

    Its error is at most about a quarter of the robot's own, and far less where strains are smooth.
    """

    robot: SoftRobot
    # With loops, it takes the coarse robot's q to this one's. A loop that starts open can close to
    # either side, and the two robots have to agree on that.
    to_fine: Float[np.ndarray, "fine coarse"] | None = None

    @staticmethod
    def of(robot: Any, loads: tuple) -> "Reference":
        """It depends only on the robot's structure, so the robot may be traced."""
        if body_of(robot).has_sliding_rods:
            return Reference(meshing.with_resolution(robot, 2 * robot.resolution))
        rods, meshes = meshing.rods_of(robot), {}
        for name, (rod, _) in rods.items():
            varies = meshing.can_vary(rod, for_statics=True) and not keeps_family(rod, loads)
            options = (_varying_meshes if varies else _constant_meshes)(meshing.mesh_of(rod))
            is_affordable: Callable = lambda x: count_dofs(x) * len(rods) <= AFFORDABLE_DOFS
            meshes[name] = next(filter(is_affordable, options), options[-1])
        to_fine = meshing.transfer(robot, meshes).to_fine if meshing.has_loops(robot) else None
        return Reference(meshing.remeshed(robot, meshes), to_fine)

    def equilibrium(
        self, coarse: Equilibrium | None, u: ArrayLike, loads: tuple, throw: bool = True
    ) -> Equilibrium:
        """The counterpart of the `coarse` robot's equilibrium, if that has one."""
        balance = Balance.of(self.robot, u, loads)
        q0 = None if self.to_fine is None or coarse is None else jnp.matmul(self.to_fine, coarse.q)
        found = _find_equilibrium(balance, q0)
        return required(balance, found, _NONE_WHEN_FINER) if throw else found


_NONE_WHEN_FINER = (
    "No static equilibrium was found on a finer mesh, so the error of this one is unknown. Check "
    "that springs or contact hold the robot against its loads. A coarse mesh is too stiff, and may "
    "carry a load that the rod cannot."
)


def keeps_family(rod: meshing.Rod, loads: tuple) -> bool:
    """Whether a PCS has to stay one, since a load of the user's own may read its params."""
    is_ours = lambda x: isinstance(x, Load) and type(x).__module__.startswith("soromox.")
    return not isinstance(rod, GVS) and not all(map(is_ours, loads))


def _constant_meshes(mesh: Mesh) -> list[Mesh]:
    """The finest first. The error of constant strains falls with the square of their length."""
    ample = max(4, math.ceil(_FEWEST_CONSTANT / count_soft(mesh)))
    return [cut(mesh, count) for count in (ample, 4, 3)]


def _varying_meshes(mesh: Mesh) -> list[Mesh]:
    """The finest first. All pieces get the same orders, so that they compile as one loop."""
    orders = np.max([piece.orders for piece in mesh], axis=0)
    raised = lambda new: tuple(x.with_orders(new) if x.num_dofs else x for x in mesh)
    halves = 2 if orders.max() > 0 else 1
    ample = max(halves, math.ceil(_FEWEST_VARYING / count_soft(mesh)))
    higher = raised(np.maximum(orders + 1, 2 if count_soft(mesh) < _MANY_PIECES else 1))
    leanest = raised(orders + (2 if orders.max() > 1 else 1))
    return [cut(higher, ample), cut(higher, halves), raised(orders + 2), leanest]


@stored_jit
@fuse
def shape_error(
    robot: SoftRobot, q: Coordinates, exact: SoftRobot, q_exact: Coordinates
) -> tuple[Scalar, Scalar]:
    """The greatest distance between the two as a share of a length, and that length [m].

    It is the largest displacement of the `exact` robot, or its size if it does not move.
    """

    def points(robot: SoftRobot, q: Coordinates) -> Float[Array, "place 3"]:
        return jnp.vstack([poses.position for poses in meshing.poses_along(robot, q).values()])

    def farthest(a: Array, b: Array) -> Scalar:
        square = jnp.sum((a - b) ** 2, axis=1).max()
        return jnp.where(square == 0, 0.0, jnp.sqrt(jnp.where(square == 0, 1.0, square)))

    loaded, size = points(exact, q_exact), body_of(exact).size
    moved = farthest(loaded, points(exact, meshing.undeformed(exact, q_exact)))
    unit = jnp.where(moved > _STILL * size, moved, size)
    return farthest(points(robot, q), loaded) / unit, unit


def vibrating(frequencies: ArrayLike, count: int) -> np.ndarray:
    """The indices of the first modes that are neither free, nor blocked by a loop or a servo."""
    frequencies = np.asarray(frequencies)
    return np.flatnonzero(np.isfinite(frequencies) & (frequencies != 0))[:count]


def frequency_errors(own: ArrayLike, exact: ArrayLike, count: int) -> Float[np.ndarray, " count"]:
    """The relative errors of the first frequencies. That of a mode which is missing is infinite."""
    own, exact = (np.asarray(x)[vibrating(x, count)] for x in (own, exact))
    found = min(len(own), len(exact))
    return np.append(np.abs(own[:found] / exact[:found] - 1), np.full(count - found, np.inf))
