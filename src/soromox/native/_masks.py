"""Lists of arguments or results, of which a mask chooses some."""

from collections.abc import Sequence

__all__ = ["Mask", "batch_size", "merge", "pick"]

Mask = tuple[bool, ...]


def pick(items: Sequence, mask: Sequence[bool]) -> list:
    return [item for item, chosen in zip(items, mask, strict=True) if chosen]


def merge(chosen: Sequence, others: Sequence, mask: Sequence[bool]) -> list:
    """`others`, with `chosen` in the places of the mask."""
    rest = iter(chosen)
    return [
        next(rest) if is_chosen else other for other, is_chosen in zip(others, mask, strict=True)
    ]


def batch_size(args: Sequence, batched: Mask) -> int:
    """From arrays or from their types."""
    return pick(args, batched)[0].shape[0] if any(batched) else 1
