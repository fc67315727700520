"""One number stands for all segments in any field of a rod's params."""

import dataclasses

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robots import gvs, hsa, isupport

from soromox.systems import PCS, GVSLinkParams, PCSParams, PCSStructure, PlanarPCSParams

NUMBERS = dict(length=0.1, radius=0.01, density=1000, young_modulus=1e6, shear_modulus=3e5)
STRAIGHT = [0, 0, 0, 1, 0, 0]


def rod_params(cls=PCSParams, **fields):
    defaults = dict(NUMBERS, material_damping_coefficient=0.0, reference_strain=STRAIGHT)
    return cls(**defaults | fields)


@pytest.mark.parametrize("listed", NUMBERS)
@pytest.mark.parametrize(("cls", "row"), [(PCSParams, STRAIGHT), (PlanarPCSParams, [0, 1, 0])])
def test_any_field_can_say_how_many_segments_there_are(cls, row, listed):
    short = rod_params(cls, reference_strain=row, **{listed: [NUMBERS[listed]] * 3})
    long = rod_params(cls, reference_strain=row * 3, **{k: [x] * 3 for k, x in NUMBERS.items()})
    assert eqx.tree_equal(short, long)


def test_numbers_alone_make_one_segment_and_unequal_lists_are_refused():
    assert PCS(rod_params()).num_segments == 1
    with pytest.raises(ValueError, match=r"`radius` must have shape \(3,\)"):
        PCS(rod_params(length=[0.1] * 3, radius=[0.01] * 2))
    with pytest.raises(ValueError, match="`radius` must be positive"):
        PCS(rod_params(length=[0.1] * 3, radius=-0.01))


def test_six_flags_select_the_strains_of_all_segments():
    params, flags = rod_params(length=[0.1] * 3), [False, True, True, True, False, False]
    short, long = (PCS(params, PCSStructure(strain_selector=x)) for x in (flags, flags * 3))
    assert_allclose(short.strain(np.arange(9.0)), long.strain(np.arange(9.0)))


def test_the_derivative_by_one_number_is_the_sum_over_the_segments():
    robot = PCS(rod_params(length=[0.1] * 3))
    total = lambda radius: robot.update_params(radius=radius).params.radius.sum()
    assert jax.grad(total)(0.02) == 3


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (isupport, "chamber_distance"),
        (isupport, "density"),
        (hsa, "rod_density"),
        (hsa, "proximal_cap_length"),
    ],
)
def test_other_families_take_one_number_too(build, name):
    params = build().params
    filled = np.full(getattr(params, name).shape, 0.02)
    assert eqx.tree_equal(params.replace(**{name: 0.02}), params.replace(**{name: filled}))


def test_the_links_of_a_variable_strain_rod_take_one_number():
    robot, count = gvs(), gvs().num_segments
    fields = {field.name: 0.01 for field in dataclasses.fields(GVSLinkParams)}
    link = GVSLinkParams(**fields | dict(length=[0.1] * count))
    assert {leaf.shape for leaf in jax.tree.leaves(link)} == {(count,)}
    straight = robot.update_params(reference_strain=STRAIGHT)
    assert_allclose(straight.params.reference_strain, [STRAIGHT] * count)
