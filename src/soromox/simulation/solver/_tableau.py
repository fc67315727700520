"""The coefficients of the stiff solver's methods.

A step of length h from y = [q, v, z] has five rows of unknowns xᵢ = [v̇ᵢ, żᵢ]. Row i has the state

    vᵢ = v + h Σ aᵢⱼ v̇ⱼ,    qᵢ = q + h cᵢ v + h² Σ āᵢⱼ v̇ⱼ,    zᵢ = z + h Σ aᵢⱼ żⱼ,

and the last row's state is the step's result. The usual method is the L-stable SDIRK of order 4,
with an embedded one of order 3, of Hairer and Wanner (Solving Ordinary Differential Equations II,
table IV.6.5). All its rows are stages, which Newton's method has to solve.

Contact is too rough for a high order to pay, so it also has methods with one stage or two. Their
first three rows are inherited from the step before: its mean acceleration; the amount by which its
mean velocity lags behind its last one, over its length; and its last stage.
"""

import dataclasses
import enum
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from soromox.mechanics.interface import Scalar

__all__ = ["INHERITED", "STAGES", "Kind", "Method", "Tableau", "Weights", "tableau"]

STAGES = 5
INHERITED = 3
# Times the differences of the stages, it estimates the error of order 2 in q. It overestimates that
# in v by a factor of 1.7.
_SECOND_ORDER_ERROR = 0.14

Weights = Float[Any, "5"]  # of NumPy for a method that is known in advance, and else of JAX
Square = Float[Array | np.ndarray, "5 5"]


class Kind(enum.IntEnum):
    FOURTH_ORDER = 0
    TWO_STAGES = 1  # of order 2 and L-stable: TR-BDF2, or the SDIRK of Alexander (1977)
    RESTART = 2  # that SDIRK, where the step before tells nothing
    BDF2 = 3  # the backward differentiation formula of order 2, for steps of any lengths
    EULER = 4  # the backward one, for impacts. The others would sink in, and then bounce.


class Method(eqx.Module):
    """The method of one step and of the one before it. All are floats, to fit on a `Stack`."""

    kind: Scalar
    ratio: Scalar  # the length of the step before, over its own
    kind_before: Scalar
    ratio_before: Scalar
    # Whether it is one of the last three kinds, for constant steps; otherwise of the first three.
    is_multistep: bool = eqx.field(static=True)
    # Whether its two stages are those of TR-BDF2. That shares a stage between two steps, so the
    # adjoint could not tell the error of each step.
    is_trapezoidal: bool = eqx.field(static=True, default=False)

    @property
    def builds_on_last_step(self) -> bool:
        """Whether the rows of the step before may enter its result."""
        return self.is_multistep or self.is_trapezoidal

    def then(self, kind: Array, ratio: Scalar) -> "Method":
        before = dataclasses.replace(self, kind_before=self.kind, ratio_before=self.ratio)
        return dataclasses.replace(before, kind=kind.astype(ratio.dtype), ratio=ratio)


class Tableau(NamedTuple):
    """A field that ends in `_q` holds the weights for q, and its twin those for v and z."""

    gamma: Any  # on the diagonal of a
    order: Any  # the power of h with which the estimate of the error grows
    c: Weights
    a: Square
    a_q: Square
    error: Weights  # the last row of a, less the weights of an embedded method
    error_q: Weights
    dense: Float[Array | np.ndarray, "4 5"]  # the continuous extension: rows for θ to θ⁴
    dense_q: Float[Array | np.ndarray, "4 5"]
    start: Weights  # extrapolates the rows to the start of the step
    predict: Float[Array | np.ndarray, "5 6"]  # each stage's guess, from the start and the rows
    influence: Weights  # how much of an error in each stage reaches the result, at most 1
    is_stage: Bool[Array | np.ndarray, "5"]
    inherit: Square  # takes the rows of the step before to those that are not stages
    adjoint_error: Weights  # like `error`, for the stages of the adjoint, each times its weight

    @property
    def b(self) -> Weights:
        return self.a[-1]

    @property
    def b_q(self) -> Weights:
        return self.a_q[-1]


def tableau(method: Method | None) -> Tableau:
    """None stands for the method of order 4."""
    if method is None:
        return _fourth_order()
    if not method.is_multistep:
        continuing = _trapezoidal() if method.is_trapezoidal else _two_stages(is_restart=False)
        choices = [_fourth_order(), continuing, _two_stages(is_restart=True)]
        return _chosen(method.kind - Kind.FOURTH_ORDER, choices)

    def multistep(kind: Scalar, ratio: Scalar) -> Tableau:
        choices = [_two_stages(is_restart=True), _one_stage(ratio), _one_stage(None)]
        return _chosen(kind - Kind.RESTART, choices)

    now, before = (
        multistep(method.kind, method.ratio),
        multistep(method.kind_before, method.ratio_before),
    )
    history = jnp.stack([before.b, before.b - before.b_q])
    return now._replace(inherit=jnp.vstack([history, now.inherit[2:]]))


def _chosen(index: Scalar, choices: list[Tableau]) -> Tableau:
    def entry(first: Any, second: Any, third: Any) -> Array:
        return jnp.where(index == 0, first, jnp.where(index == 1, second, third))

    return jax.tree.map(entry, *choices)


def _two_stages(is_restart: bool) -> Tableau:
    """Its error is about 0.04 h³ y⃛, which the stages and the last one before them show.

    A restart has only their difference to go by.
    """
    gamma, unit = 1 - np.sqrt(0.5), np.eye(STAGES)
    a = np.zeros((STAGES, STAGES))
    a[INHERITED:, INHERITED:] = [[gamma, 0], [1 - gamma, gamma]]
    late, early = (unit[4] - unit[3]) / (1 - gamma), (unit[3] - unit[2]) / gamma
    error, error_q = (
        _SECOND_ORDER_ERROR * (late if is_restart else late - early),
        _SECOND_ORDER_ERROR * gamma * late,
    )
    predict = np.zeros((STAGES, STAGES + 1))
    predict[3, 0] = predict[4, 4] = 1
    return _of_low_order(gamma, a, a @ a, predict)._replace(
        order=2.0 if is_restart else 3.0,
        error=error,
        error_q=error_q,
        adjoint_error=error_q / np.where(a[-1] > 0, a[-1], 1.0),
    )


def _trapezoidal() -> Tableau:
    """TR-BDF2 (Bank and others 1985): the trapezoidal rule up to 2γ h, and BDF2 from there.

    It starts from the last stage of the step before. So each stage has order 2, at the cost and
    with the stability of `_two_stages`, whose first stage has only order 1. A servo or a stiff
    contact turns the error of such a stage into false accelerations, which shorten the steps.
    """
    gamma, unit = 1 - np.sqrt(0.5), np.eye(STAGES)
    predict = np.zeros((STAGES, STAGES + 1))
    predict[3, 0] = predict[4, 4] = 1
    a, weight = np.zeros((STAGES, STAGES)), (1 - gamma) / 2
    a[INHERITED:, INHERITED - 1 :] = [[gamma, gamma, 0], [weight, weight, gamma]]
    late, early = (unit[4] - unit[3]) / (1 - 2 * gamma), (unit[3] - unit[2]) / (2 * gamma)
    return _of_low_order(gamma, a, a @ a, predict)._replace(
        order=3.0,
        error=_SECOND_ORDER_ERROR * (late - early),
        error_q=_SECOND_ORDER_ERROR * gamma * late,
    )


def _one_stage(ratio: Scalar | None) -> Tableau:
    """BDF2, y⁺ = y + h ((1 − γ) d + γ ẏ⁺), where d is the mean rate of the step before.

    Without the ratio of the two steps, it is Euler's method.
    """
    gamma, unit = 1.0 if ratio is None else (1 + ratio) / (2 + ratio), np.eye(STAGES)
    b = (1 - gamma) * unit[0] + gamma * unit[4]
    b_q = gamma * b - (0.0 if ratio is None else (1 - gamma) * ratio) * unit[1]
    predict = np.zeros((STAGES, STAGES + 1))
    predict[4, 1] = ratio is not None
    return _of_low_order(gamma, unit[4][:, None] * b, unit[4][:, None] * b_q, predict)._replace(
        is_stage=unit[4] > 0
    )


def _of_low_order(gamma: Any, a: Square, a_q: Square, predict: np.ndarray) -> Tableau:
    """Between its ends, it follows the parabola that has the right rate at the later one."""
    unit, powers = np.eye(STAGES), np.array([[-1, 2], [1, -1], [0, 0], [0, 0]])
    b, b_q, none = a[-1], a_q[-1], np.zeros(STAGES)
    return Tableau(
        gamma=gamma,
        order=2.0,
        c=a.sum(axis=1),
        a=a,
        a_q=a_q,
        error=(unit[4] - unit[2]) / 6,
        error_q=none,
        dense=powers[:, :1] * unit[4] + powers[:, 1:] * b,
        dense_q=powers[:, :1] * b + powers[:, 1:] * b_q,
        start=unit[2],
        predict=predict,
        influence=np.ones(STAGES),
        is_stage=np.arange(STAGES) >= INHERITED,
        inherit=np.outer(unit[2], unit[4]),
        adjoint_error=none,
    )


def _fourth_order() -> Tableau:
    """Fresh arrays, since JAX remembers the precision in which it first met a NumPy array."""
    gamma = 1 / 4
    a = gamma * np.eye(STAGES) + np.array(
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

    # Between the ends, q follows Hermite's cubic through q and v at both. So a row's cotangent
    # enters the adjoint at the ends of a step, where the adjoint's estimate of its error holds.
    dense_q = np.outer([0, 3, -2, 0], b @ a) + np.outer([0, -1, 1, 0], b)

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
    return Tableau(
        gamma=gamma,
        order=4.0,
        c=c,
        a=a,
        a_q=a @ a,
        error=b - embedded,
        error_q=(b - embedded) @ a,
        dense=dense,
        dense_q=dense_q,
        start=start,
        predict=predict,
        influence=np.abs(b) / np.abs(b).max(),
        is_stage=np.ones(STAGES, bool),
        inherit=np.zeros((STAGES, STAGES)),
        adjoint_error=adjoint_error,
    )
