"""Every family's rollouts, and their derivatives, in the GPU's kernels against XLA on the CPU."""

import numpy as np
import pytest

from gpu.cases import CASES
from gpu.stand_in import on_gpu, through_xla


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_batch_agrees_with_xla(name):
    f, argument = CASES[name]()
    found, expected = np.asarray(on_gpu(f, argument)(argument)), through_xla(f, argument)
    assert np.isfinite(expected).all() and np.ptp(expected, axis=0).max() > 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-7 * np.abs(expected).max())
