"""A few draws of the solver's sweep. `make sweep` runs all its scenes, with many more."""

import pytest
from sweep import trial


@pytest.mark.thorough
@pytest.mark.parametrize("scene", ["pcs_wound_tendons", "planar_sampled_feedback", "gvs_tumbling"])
def test_default_arguments_give_the_converged_motion_and_derivatives(scene):
    results = [trial.run(scene, seed) for seed in range(4)]
    assert not [result for result in results if result.is_silently_wrong or result.failed_aloud]
    assert sum(result.trajectory is not None for result in results) >= 3
