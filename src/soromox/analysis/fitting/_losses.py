"""What a fit minimises, as a function of each marker's distance d from its prediction.

Huber's loss is d²/2 up to a threshold δ, and δ (d − δ/2) beyond it, so that a wrong sample pulls
no harder than one at δ. Least squares is the same with an infinite threshold.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

__all__ = ["Loss"]

Misses = Float[np.ndarray, " coordinate"]

_THRESHOLD = 2.5  # standard deviations of a coordinate; in space, a tenth of clean data lie beyond
# The median length of a vector of standard normal entries, by its dimension.
_MEDIAN_DISTANCE = {2: 1.17741, 3: 1.53817}


class Loss(NamedTuple):
    """`misses` are predicted minus measured positions, flat, with `dimension` entries a marker."""

    dimension: int
    least_threshold: float  # [m]; infinite for least squares
    threshold: float = np.inf

    @property
    def is_robust(self) -> bool:
        return self.least_threshold < np.inf

    def distances(self, misses: Misses) -> Float[np.ndarray, " marker"]:
        return np.linalg.norm(misses.reshape(-1, self.dimension), axis=1)

    def robust_noise(self, misses: Misses) -> float:
        """The standard deviation of a coordinate, from the median, which outliers hardly move."""
        return float(np.median(self.distances(misses))) / _MEDIAN_DISTANCE[self.dimension]

    def scaled(self, noise: float) -> "Loss":
        """With the threshold that suits this standard deviation of a coordinate."""
        return self._replace(threshold=max(_THRESHOLD * noise, self.least_threshold))

    def cost(self, misses: Misses) -> float:
        distances = self.distances(misses)
        capped = np.minimum(distances, self.threshold)
        return float(capped @ (distances - capped / 2))

    def weighted(self, misses: Misses, J: np.ndarray) -> tuple[Misses, np.ndarray]:
        """The problem of least squares that has the same gradient here."""
        weights = 1 / np.maximum(self.distances(misses) / self.threshold, 1.0)
        roots = np.repeat(np.sqrt(weights), self.dimension)
        return roots * misses, roots[:, None] * J
