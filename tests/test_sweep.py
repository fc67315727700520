"""A few fixed draws of the solver's sweep. `make sweep` runs all its scenes, with many more."""

import pytest
from sweep import trial

SCENES = [
    "pcs_wound_tendons",
    "planar_sampled_feedback",
    "gvs_tumbling",
    "pcs_on_a_floor",
    "pulsed_tendons",
    "floating_servos",
    "linkage_through_flat_poses",
    "cable_over_rough_pins",
    "rope_on_a_spherical_joint",
]


@pytest.mark.thorough
@pytest.mark.parametrize("scene", SCENES)
def test_default_arguments_give_the_converged_motion_and_derivatives(scene):
    results = [trial.run(scene, seed) for seed in range(2 if "rope" in scene else 4)]
    assert not [result for result in results if result.is_silently_wrong or result.failed_aloud]
    assert sum(result.is_unsettled for result in results) <= 1


@pytest.mark.thorough
def test_a_thin_rod_that_starts_to_spin_about_its_axis_has_the_right_derivatives():
    assert max(error or 0 for error in trial.run("gvs_spherical_joint", 7003).errors) < 0.01
