"""Rotations and rigid motions. Twists are angular first; quaternions are scalar first.

Each function takes one item, and has accurate derivatives through zero rotation. For a batch, use
`jax.vmap`.
"""

from soromox.geometry import poses, rotations, se2, se3, so3

__all__ = ["poses", "rotations", "se2", "se3", "so3"]
