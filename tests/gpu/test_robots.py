"""Every family's rollouts, and their derivatives, in the GPU's kernels."""

import jax
import numpy as np
import pytest

from gpu.cases import CASES
from gpu.stand_in import on_gpu, through_xla

_IN_XLA = 3  # members; XLA is slow


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_batch_agrees_with_xla_and_with_the_cpu(name):
    with jax.default_device("cpu"):
        f, argument = CASES[name]()
        expected = np.asarray(jax.jit(f)(argument))
    found, allowed = np.asarray(on_gpu(f, argument)(argument)), 1e-7 * np.abs(expected).max()
    assert np.isfinite(expected).all() and np.ptp(expected, axis=0).max() > 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=allowed)
    np.testing.assert_allclose(found[:_IN_XLA], through_xla(f, argument[:_IN_XLA]), 0, allowed)
