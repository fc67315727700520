"""The coefficients of the stiff solver.

The method is the L-stable SDIRK of order 4, with an embedded one of order 3, of Hairer and Wanner
(Solving Ordinary Differential Equations II, table IV.6.5). Its last stage is the step's result.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

__all__ = ["GAMMA", "STAGES", "Tableau", "tableau"]

GAMMA = 1 / 4  # on the diagonal
STAGES = 5


class Tableau(NamedTuple):
    a: Float[np.ndarray, "5 5"]
    b: Float[np.ndarray, "5"]
    c: Float[np.ndarray, "5"]
    error: Float[np.ndarray, "5"]  # b, less the weights of the embedded method
    start: Float[np.ndarray, "5"]  # extrapolates the stages' rates to the start of the step
    adjoint_error: Float[np.ndarray, "5"]  # the same for the stages of the adjoint, each times b
    dense: Float[np.ndarray, "4 5"]  # the continuous extension, of order 3: rows for θ to θ⁴
    predict: Float[np.ndarray, "5 6"]  # each stage's guess, from the start and the stages before


def tableau() -> Tableau:
    """Fresh arrays, since JAX remembers the precision in which it first met a NumPy array."""
    a = GAMMA * np.eye(STAGES) + np.array(
        [
            [0, 0, 0, 0, 0],
            [1 / 2, 0, 0, 0, 0],
            [17 / 50, -1 / 25, 0, 0, 0],
            [371 / 1360, -137 / 2720, 15 / 544, 0, 0],
            [25 / 24, -49 / 48, 125 / 16, -85 / 12, 0],
        ]
    )
    embedded = np.array([59 / 48, -17 / 96, 225 / 32, -85 / 12, 0])
    dense = np.array(
        [
            [11 / 3, 11 / 2, -125 / 18, 0, -11 / 9],
            [-463 / 72, -385 / 16, 20125 / 432, -85 / 4, 557 / 108],
            [217 / 36, 661 / 24, -8875 / 216, 85 / 6, -359 / 54],
            [-20 / 9, -10, 250 / 27, 0, 80 / 27],
        ]
    )
    b, c, ones = a[-1], a.sum(axis=1), np.ones(STAGES)

    # Each guess meets as many order conditions as its known stages allow.
    terms = np.column_stack([np.eye(4)[0], np.stack([ones, c, c**2, a @ c])])
    predict = np.zeros((STAGES, STAGES + 1))
    for known in range(1, STAGES + 1):
        predict[known - 1, :known] = np.linalg.pinv(terms[:known, :known]) @ terms[:known, known]

    start = np.linalg.solve(np.stack([ones, c, c**2, a @ c, a @ a @ c]), np.eye(STAGES)[0])

    # The transpose of a step is a Runge–Kutta step of the adjoint (Hager 2000). Its estimate is
    # blind to the leading terms of its stages, and as large as the method's own on the next.
    adjoint = a.T * b / b[:, None]
    times = adjoint @ ones
    terms = np.stack([ones, times, adjoint @ c, adjoint @ times, adjoint @ adjoint @ times])
    leading = (b - embedded) @ a @ a @ c
    adjoint_error = np.linalg.solve(terms, leading * np.eye(STAGES)[-1]) / b
    return Tableau(a, b, c, b - embedded, start, adjoint_error, dense, predict)
