"""The parameter base classes: conversion, mounting, validation hooks and updates."""

import dataclasses
import logging
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, Float
from numpy.testing import assert_allclose, assert_array_equal

from soromox.actuation import ThreadlikeActuator, ThreadlikeRouting
from soromox.systems import PCS, PCSParams
from soromox.systems.params import (
    DEFAULT_GRAVITY_MAGNITUDE,
    BaseArticulatedSoftRobotParams,
    BaseContinuumSoftRobotParams,
    BaseSoftRobotParams,
    BaseSystemParams,
    validate_planar_base_pose,
    validate_quaternion_base_pose,
)

ROD = dict(
    length=[0.2],
    density=[1000],
    reference_strain=[0, 0, 0, 1, 0, 0],
    radius=[0.01],
    young_modulus=[1e6],
    shear_modulus=[3e5],
    material_damping_coefficient=0,
)


class Spring(BaseSystemParams):
    stiffness: Float[Array, " n"]
    preload: Float[Array, " n"] | None = None
    name: str = eqx.field(static=True, default="spring")

    def validate_structure(self):
        if self.stiffness.ndim != 1:
            raise ValueError("`stiffness` must be a vector.")

    def validate_values(self):
        if (np.asarray(self.stiffness) <= 0).any():
            raise ValueError("`stiffness` must be positive.")


class Planar(BaseSoftRobotParams):
    is_planar: ClassVar[bool] = True


class Spatial(BaseSoftRobotParams):
    is_planar: ClassVar[bool] = False


@pytest.mark.parametrize(
    "given", [[1, 2], (1.0, 2), np.array([1, 2]), np.float32([1, 2]), [np.int8(1), 2.0]]
)
def test_real_fields_store_strongly_typed_floats(given):
    for params in (Spring(given), Spring([5.0, 6.0]).replace(stiffness=given)):
        assert jax.typeof(params.stiffness) == jax.typeof(np.zeros(2))
        assert isinstance(params.stiffness, jax.Array)
        assert_array_equal(params.stiffness, [1, 2])


def test_params_do_not_share_memory_with_their_input():
    given = np.ones(64)
    params = Spring(given)
    given[:] = 2
    assert_array_equal(params.stiffness, 1)


def test_replace_copies():
    old = Spring([1.0])
    new = old.replace(preload=[3], name="other")
    assert type(new) is Spring and (new.name, old.name) == ("other", "spring")
    assert old.preload is None and new.preload.dtype == float
    assert new.replace(preload=None).preload is None
    with pytest.raises(dataclasses.FrozenInstanceError):
        old.stiffness = new.preload


@pytest.mark.parametrize(
    "updates, error, message",
    [
        ({"stifness": [1]}, KeyError, "stifness.*stiffness, preload, name"),
        ({"stiffness": "stiff"}, TypeError, "`stiffness`.*str"),
        ({"stiffness": [1j]}, TypeError, "`stiffness`.*real"),
        ({"preload": object()}, TypeError, "`preload`"),
        ({"stiffness": [[1], [1, 2]]}, ValueError, "`stiffness`.*rectangular"),
        ({"stiffness": [-1]}, ValueError, r"positive\.$"),
        ({"stiffness": [[1, 2]]}, ValueError, "vector.*reconstruct.*constructed anew"),
    ],
)
def test_replace_refuses(updates, error, message):
    with pytest.raises(error, match=message):
        Spring([1.0]).replace(**updates)


def test_fields_without_a_float_annotation_keep_their_kind():
    class Mixed(BaseSystemParams):
        gain: Array
        index: Array
        inner: Spring

        def __init__(self):
            self.gain, self.index = np.ones(1), np.zeros(1, np.int32)
            self.inner = Spring([1])

    new = Mixed().replace(gain=[2], index=[1], inner=Spring([4]))
    assert (new.gain.dtype, new.index.dtype, new.inner.stiffness[0]) == (float, np.int32, 4)
    with pytest.raises(TypeError, match="`inner` must be of type Spring"):
        new.replace(inner=[4.0])


def test_body_params_are_checked_on_request_only():
    params = Spring([-1.0])
    assert params.validate_structure() is None
    with pytest.raises(ValueError, match="positive"):
        params.validate()


def test_jax_rebuilds_params_from_any_leaves():
    routing = ThreadlikeRouting.linear(intercept=[0, 0.01, 0])
    for params in (PCSParams(**ROD), ThreadlikeActuator.tendons(routing).params):
        for leaf in (None, "text", np.full((2, 2, 2), np.nan)):
            rebuilt = jax.tree.map(lambda _, leaf=leaf: leaf, params)
            assert type(rebuilt) is type(params)
            assert all(found is leaf for found in jax.tree.leaves(rebuilt))


@pytest.mark.parametrize(
    "method, concrete, traced",
    [
        ("validate_for_update", "S V", "S"),
        ("validate_for_update_against_structure", "S V SC VC", "S SC"),
        ("validate_against_structure", "S V SC VC", "S V SC VC"),
    ],
)
def test_hooks_run_in_order(method, concrete, traced):
    calls = []

    class Logged(Spring):
        validate_structure = lambda self: calls.append("S")
        validate_values = lambda self: calls.append("V")
        validate_structure_compatibility = lambda self, structure: calls.append("SC")
        validate_value_compatibility = lambda self, structure: calls.append("VC")

    run = lambda params: getattr(params, method)(*["structure"] * ("against" in method))
    run(Logged([1.0]))
    jax.eval_shape(run, Logged([1.0]))
    assert calls == f"{concrete} {traced}".split()


def test_concrete_values_are_checked_inside_a_traced_function():
    with pytest.raises(ValueError, match="positive"):
        jax.eval_shape(lambda: Spring([1.0]).replace(stiffness=[-1.0]))


def test_an_override_of_validate_is_heard():
    class Short(PCSParams):
        def validate(self):
            super().validate()
            if jnp.any(self.length > 1):
                raise ValueError("too long")

    short = Short(**ROD)
    for action in (
        lambda: short.replace(length=[2]),
        lambda: jax.eval_shape(lambda: short.replace(length=[2])),
        lambda: PCS(Short(**ROD | {"length": [2]})),
    ):
        with pytest.raises(ValueError, match="too long"):
            action()


def test_an_update_never_retraces():
    traces = []
    read = jax.jit(lambda params: traces.append(1) or params.material_damping_coefficient)
    params = PCSParams(**ROD)
    for value in (1, 2.0, np.float32(3), jnp.asarray(4.0), jnp.asarray(5)):
        assert read(params.replace(material_damping_coefficient=value)) == value
    traced = jax.jit(lambda c: params.replace(material_damping_coefficient=c))(6.0)
    assert read(traced) == 6 and len(traces) == 1


def test_building_and_updating_a_robot_compiles_nothing(caplog):
    paths = np.tile([0, 0.01, 0], (13, 1))  # a shape that nothing else has compiled for
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        tendons = ThreadlikeActuator.tendons(ThreadlikeRouting.linear(intercept=paths))
        robot = PCS(PCSParams.hanging(**ROD, base_position=[1, 2, 3]), actuators=tendons)
        robot.update_params(radius=[0.02]).update_actuator_params(0, upper_bounds=np.ones(13))
    assert "Compiling" not in caplog.text


def test_mounting_and_gravity_default_at_once():
    g, r = DEFAULT_GRAVITY_MAGNITUDE, np.sqrt(0.5)
    assert g == 9.81
    for cls, pose, gravity in (
        (Planar, [np.pi / 2, 0, 0], [0, -g]),
        (Spatial, [r, 0, -r, 0, 0, 0, 0], [0, 0, -g]),
    ):
        moved = cls.hanging(gravity=np.zeros(len(gravity)))
        for params in (cls(), cls.upright(), moved.replace(base_pose=None, gravity=None)):
            assert_allclose(params.base_pose, pose)
            assert_array_equal(params.gravity, gravity)


@pytest.mark.parametrize("mounting, up", [("horizontal", 0), ("upright", 1), ("hanging", -1)])
def test_a_mounting_points_the_backbone_and_leaves_gravity(mounting, up):
    theta, *position = getattr(Planar, mounting)(base_position=[1, 2]).base_pose.tolist()
    assert_allclose([np.cos(theta), np.sin(theta), *position], [1 - up**2, up, 1, 2], atol=1e-15)

    spatial = getattr(Spatial, mounting)(base_position=[1, 2, 3])
    w, x, y, z, *position = spatial.base_pose.tolist()
    x_axis = [1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)]
    assert_allclose(x_axis + position, [1 - up**2, 0, up, 1, 2, 3], atol=1e-15)
    assert_array_equal(spatial.gravity, [0, 0, -9.81])


def test_the_base_position_can_be_differentiated():
    pose = lambda position: Planar.hanging(base_position=position).base_pose
    assert_array_equal(jax.jit(jax.jacfwd(pose))(np.zeros(2)), [[0, 0], [1, 0], [0, 1]])


def test_mountings_refuse_bad_input():
    with pytest.raises(TypeError, match="base_position"):
        Planar.upright(base_pose=[0, 0, 0])
    for position in ([0, 0, 0], [0, np.nan]):
        with pytest.raises(ValueError, match="base_position"):
            Planar.upright(base_position=position)


def test_planarity_is_never_guessed():
    for action in (BaseSoftRobotParams, BaseSoftRobotParams.hanging):
        with pytest.raises(TypeError, match="is_planar"):
            action()
    with pytest.raises(TypeError, match="is_planar"):
        BaseSoftRobotParams(base_pose=[0, 0, 0])
    assert BaseSoftRobotParams(base_pose=[0, 0, 0], gravity=[0, 0]).validate() is None


@pytest.mark.parametrize(
    "updates",
    [
        {"gravity": [0, 1]},
        {"gravity": [0, 0, np.inf]},
        {"base_pose": [0, 0, 0]},
        {"base_pose": [0, 0, 0, 0, 1, 2, 3]},
    ],
)
def test_a_bad_mounting_is_named(updates):
    with pytest.raises(ValueError, match=next(iter(updates))):
        Spatial().replace(**updates)


def test_base_class_fields_come_first():
    positional = lambda cls: " ".join(f.name for f in dataclasses.fields(cls) if not f.kw_only)
    assert positional(BaseContinuumSoftRobotParams) == "length density reference_strain"
    assert positional(BaseArticulatedSoftRobotParams) == (
        "mass joint_stiffness joint_damping joint_rest_configuration"
    )


def test_pose_validators():
    planar = lambda pose: validate_planar_base_pose("mount", pose)
    spatial = lambda pose, **kw: validate_quaternion_base_pose("mount", pose, (7,), **kw)
    small = [1e-3, 0, 0, 0, 5, 5, 5]
    assert planar([0, 1, 2]) is None and spatial(small) is None
    assert jax.eval_shape(spatial, np.zeros(7)) is None
    for action in (
        lambda: planar([0, 1]),
        lambda: planar([0, 1, np.nan]),
        lambda: spatial([1, 0, 0, 0]),
        lambda: spatial([1, 0, 0, 0, 0, 0, np.inf]),
        lambda: spatial(small, min_norm=1e-3),
        lambda: jax.eval_shape(spatial, np.zeros(6)),
    ):
        with pytest.raises(ValueError, match="mount"):
            action()
