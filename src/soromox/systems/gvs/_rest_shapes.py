"""From the `xi_ref` of each link to the reference strains of a robot's params."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from soromox._base.checks import as_numbers, check_shape, is_traced
from soromox.mechanics.interface import between_samples

__all__ = ["as_samples", "references_of"]

_SAMPLES = 65  # of a function
_MOST_SAMPLES = 1025


def as_samples(xi_ref: Any) -> Any:
    """(samples, 6), evenly spaced from the link's start to its end. A constant has one."""
    if callable(xi_ref):
        rows = [as_numbers("xi_ref(X)", xi_ref(X)) for X in np.linspace(0, 1, _SAMPLES)]
        check_shape("xi_ref(X)", rows[0], (6,), "angular part first")
        return as_numbers("xi_ref(X)", rows)
    samples = as_numbers("xi_ref", xi_ref)
    if samples.ndim != 2 or samples.shape[1] != 6 or not 1 <= len(samples) <= _MOST_SAMPLES:
        meaning = f"angular part first; or (samples, 6), with up to {_MOST_SAMPLES} samples"
        check_shape("xi_ref", samples, (6,), meaning)
    return samples.reshape(-1, 6)


def references_of(xi_refs: Sequence) -> tuple[Any, Any]:
    """The `reference_strain` and the `reference_variation`."""
    samples = list(map(as_samples, xi_refs))
    means, counts = [x.mean(axis=0) for x in samples], {len(x) for x in samples} - {1}
    if not counts:
        return means, None
    count = max(counts) if len(counts) == 1 else max(_SAMPLES, *counts)

    def variation(own: Any, mean: Any) -> Any:
        if len(own) in (1, count):
            return (jnp if is_traced(own) else np).broadcast_to(own - mean, (count, 6))
        return jax.vmap(between_samples, (None, 0))(
            jnp.asarray(own - mean), np.linspace(0, 1, count)
        )

    return means, list(map(variation, samples, means))
