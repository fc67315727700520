"""Every family's rollouts, and their derivatives, in the GPU's kernels."""

import jax
import numpy as np
import pytest

from gpu.cases import CASES
from gpu.stand_in import on_gpu
from soromox.native._cuda import _first_result


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_batch_agrees_with_xla_and_with_the_cpu(name, monkeypatch, tmp_path):
    """The check of a first result holds some members against XLA. It runs with an empty cache."""
    monkeypatch.setenv("SOROMOX_CACHE_DIR", str(tmp_path))
    verdicts, agrees = [], _first_result._agrees

    def recorded(*arguments):
        verdicts.append(agrees(*arguments))
        return verdicts[-1]

    monkeypatch.setattr(_first_result, "_agrees", recorded)
    with jax.default_device("cpu"):
        f, argument = CASES[name]()
        expected = np.asarray(jax.jit(f)(argument))
    found = np.asarray(on_gpu(f, argument)(argument))
    assert verdicts and all(verdicts)
    assert np.isfinite(expected).all() and np.ptp(expected, axis=0).max() > 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-7 * np.abs(expected).max())
