"""Robots some of whose links have a stiffness or a damping matrix in place of a material."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from soromox._base.checks import as_shaped
from soromox._base.params import assemble
from soromox.mechanics.interface import Chain, Run
from soromox.systems.gvs import GVS
from soromox.systems.gvs._long_links import LongLinkSpec
from soromox.systems.pcs._rod import PCS, ConstantStrainRod, PlanarPCS

__all__ = ["with_gvs_matrices", "with_pcs_matrices"]

Indices = Int[np.ndarray, " k"]
Matrix = Float[Array, "dof dof"]


class _LinkMatrices(eqx.Module):
    """The given matrices, laid out over all coordinates, with zeros for the other links."""

    stiffness: Matrix
    damping: Matrix
    # For each coordinate, whether the stiffness of its link's material still counts.
    keeps_material: tuple[bool, ...] = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        links: Sequence[LongLinkSpec],
        coordinates: Sequence[Indices],
        bases: Sequence[Float[Array, "size k"]],
        num_dofs: int,
    ) -> Self:
        matrices = {name: jnp.zeros((num_dofs, num_dofs)) for name in ("stiffness", "damping")}
        keeps_material = np.ones(num_dofs, bool)
        for i, (link, own, B) in enumerate(zip(links, coordinates, bases, strict=True)):
            keeps_material[own] = link.stiffness is None
            for name, matrix in matrices.items():
                if (given := getattr(link, name)) is not None:
                    block = as_shaped(name, given, (len(B), len(B)), f"to fit link {i}")
                    matrices[name] = matrix.at[np.ix_(own, own)].set(B.T @ block @ B)
        return cls(matrices["stiffness"], matrices["damping"], tuple(keeps_material.tolist()))

    def applied_to(self, chain: Chain) -> Chain:
        # A slot that an element does not use has the index −1, and finds this padding.
        stiffness, damping = jnp.pad(self.stiffness, (0, 1)), jnp.pad(self.damping, (0, 1))
        keeps_material = np.append(self.keeps_material, True)

        def changed(run: Run) -> Run:
            slots = np.array(run.coordinates, int)
            rows, columns = slots[:, :, None], slots[:, None, :]
            return dataclasses.replace(
                run,
                stiffness=run.stiffness * keeps_material[rows] + stiffness[rows, columns],
                damping=run.damping + damping[rows, columns],
            )

        return dataclasses.replace(chain, runs=tuple(map(changed, chain.runs)))


@final
class PCSWithMatrices(PCS):
    _matrices: _LinkMatrices

    def _describe(self) -> Chain:
        return self._matrices.applied_to(super()._describe())


@final
class PlanarPCSWithMatrices(PlanarPCS):
    _matrices: _LinkMatrices

    def _describe(self) -> Chain:
        return self._matrices.applied_to(super()._describe())


@final
class GVSWithMatrices(GVS):
    _matrices: _LinkMatrices

    def _describe(self) -> Chain:
        return self._matrices.applied_to(super()._describe())


_CLASSES: dict[type, type[eqx.Module]] = {
    PCS: PCSWithMatrices,
    PlanarPCS: PlanarPCSWithMatrices,
    GVS: GVSWithMatrices,
}


def with_pcs_matrices(robot: ConstantStrainRod, links: Sequence[LongLinkSpec]) -> Any:
    """A link's matrices act on all its strains, of which the coordinates select and scale some."""
    active, scales = robot._active, robot._scale()
    coordinates = np.split(np.arange(robot.num_dofs), np.cumsum(active.sum(axis=1))[:-1])
    bases = [jnp.diag(scale)[:, own] for scale, own in zip(scales, active, strict=True)]
    return _with_matrices(robot, links, coordinates, bases)


def with_gvs_matrices(robot: GVS, links: Mapping[int, LongLinkSpec]) -> Any:
    """A link's matrices act on its coordinates. The `links` go by the index of their segment."""
    # q lists the coordinates of joint 0, link 0, joint 1, link 1, and so on.
    parts = np.split(np.arange(robot.num_dofs), np.cumsum(robot.structure._dofs)[:-1])
    coordinates = [parts[2 * i + 1] for i in links]
    bases = [jnp.eye(len(own)) for own in coordinates]
    return _with_matrices(robot, list(links.values()), coordinates, bases)


def _with_matrices(
    robot: ConstantStrainRod | GVS,
    links: Sequence[LongLinkSpec],
    coordinates: Sequence[Indices],
    bases: Sequence[Float[Array, "size k"]],
) -> Any:
    """The same robot with the matrices of its links.

    Args:
        coordinates: For each link, where its k coordinates are in q.
        bases: For each link, the matrix B that turns its given matrix A into Bᵀ A B, which acts on
            those coordinates.
    """
    if type(robot) not in _CLASSES:
        raise TypeError(
            "A link's `stiffness` or `damping` matrix needs `PCS`, `PlanarPCS` or `GVS` itself; "
            f"got the subclass {type(robot).__name__}. Describe the link by its material."
        )
    fields = {field.name: getattr(robot, field.name) for field in dataclasses.fields(robot)}
    matrices = _LinkMatrices.of(links, coordinates, bases, robot.num_dofs)
    return assemble(_CLASSES[type(robot)], **fields, _matrices=matrices)
