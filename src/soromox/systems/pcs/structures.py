"""The choices that fix the compiled program of a piecewise constant strain robot."""

from typing import Any

import equinox as eqx
import numpy as np

from soromox._base.checks import as_indices, as_switch, check_entries
from soromox.systems.description._fields import as_gauss_count, as_selector, check_num_dofs, static

__all__ = ["ISupportStructure", "PCSStructure", "PlanarPCSStructure"]


class _RodStructure(eqx.Module):
    num_gauss_points: int = static(as_gauss_count, "num_gauss_points", default=5)
    strain_selector: tuple[bool, ...] | None = static(as_selector, "strain_selector", default=None)
    scale_rotational_basis_by_length: bool = static(
        as_switch, "scale_rotational_basis_by_length", default=False
    )


class PCSStructure(_RodStructure):
    """The discretisation of a spatial rod.

    Attributes:
        num_gauss_points: Quadrature nodes per segment.
        strain_selector: Which of the 6N strains are coordinates, by default all. Six flags stand
            for all segments. The other strains stay at their reference.
        scale_rotational_basis_by_length: Whether rotational coordinates are angles over the
            segment instead of curvatures.
    """


class PlanarPCSStructure(_RodStructure):
    """The fields of `PCSStructure`, for a planar rod with 3N strains."""


def _as_piece_counts(name: str, value: Any) -> tuple[int, ...] | None:
    if value is None:
        return None
    counts = as_indices(name, value)
    check_entries(name, counts, np.array(counts) >= 1, "at least 1")
    check_num_dofs(sum(counts), f"The sum of `{name}`")
    return counts


def _as_rigid_flags(name: str, value: Any) -> tuple[bool, ...] | None:
    if value is not None and np.ndim(value) != 1:
        raise TypeError(f"`{name}` must be a sequence of booleans, one per segment; got {value!r}.")
    flags = as_selector(name, value)
    if flags is not None and all(flags):
        raise ValueError(f"`{name}` must leave at least one segment pneumatic; got {flags}.")
    return flags


class ISupportStructure(PCSStructure):
    """A `PCSStructure`, whose `strain_selector` addresses the pieces of the expanded chain.

    Attributes:
        pcs_segment_counts: Constant-strain pieces per pneumatic segment, or one count for all. The
            default is 1.
        rigid_segment_selector: True for each physical segment that is rigid. By default rigid and
            pneumatic segments alternate, starting with a rigid one.
    """

    pcs_segment_counts: tuple[int, ...] | None = static(
        _as_piece_counts, "pcs_segment_counts", default=None
    )
    rigid_segment_selector: tuple[bool, ...] | None = static(
        _as_rigid_flags, "rigid_segment_selector", default=None
    )

    def _layout(self, segments: int, pneumatic: int) -> tuple[tuple[bool, ...], tuple[int, ...]]:
        """The rigid flags and piece counts, defaults resolved, for an arm of this size."""
        rigid = self.rigid_segment_selector or tuple(i % 2 == 0 for i in range(segments))
        if len(rigid) != segments:
            raise ValueError(
                f"`rigid_segment_selector` must have {segments} entries, one per physical segment; "
                f"got {len(rigid)}."
            )
        if rigid.count(False) != pneumatic:
            raise ValueError(
                f"`rigid_segment_selector` {rigid} has {rigid.count(False)} pneumatic segments, "
                f"but the chamber arrays describe {pneumatic}. Set one flag per physical segment "
                "in `ISupportStructure`, true where it is rigid."
            )
        counts = (1,) if self.pcs_segment_counts is None else self.pcs_segment_counts
        if len(counts) not in (1, pneumatic):
            raise ValueError(
                f"`pcs_segment_counts` must be one count or {pneumatic}, one per pneumatic "
                f"segment; got {len(counts)}."
            )
        return rigid, counts * (pneumatic // len(counts))

    def _arm_pieces(self, segments: int, pneumatic: int) -> tuple[np.ndarray, np.ndarray]:
        """For each piece, its physical segment, and its pneumatic segment or −1 if it is rigid."""
        flags, counts = self._layout(segments, pneumatic)
        soft = ~np.array(flags)
        repeats = np.ones(segments, dtype=int)
        repeats[soft] = counts
        physical = np.repeat(np.arange(segments), repeats)
        return physical, np.where(soft, np.cumsum(soft) - 1, -1)[physical]
