"""Kinds of bad input that every part of the package refuses alike, and the limits on sizes."""

import inspect

import numpy as np
import pytest
from robots import ROBOTS, rod_a

from soromox import control, presets
from soromox.control.actuation_matrix_utils import analyze_actuation_matrix
from soromox.coordinate_transformations import ActuationSpaceDynamics, OperationalSpaceDynamics
from soromox.geometry import poses, rotations, se2, se3, so3
from soromox.rendering import (
    ActuatorStyleConfig,
    BackboneColorConfig,
    CameraConfig,
    MatplotlibRenderer,
    RendererColorConfig,
    ViserRenderer,
    plot_trajectory,
)
from soromox.systems import (
    GVS,
    PCS,
    GVSSegment,
    JointSpec,
    LinkSpec,
    PCSStructure,
    PlanarHSAStructure,
    StrainBasisSpec,
    SystemState,
)

NAN = np.nan
REST = SystemState(0.0, np.zeros(4))
PID = control.PIDControl(1, 1, 1)
GOAL = control.ReferenceTrajectory([0.0], [[0.0, 0.0]])

pendulum = ROBOTS["pendulum"]
painter = lambda **options: MatplotlibRenderer(pendulum(), **options)
viewer = lambda **options: ViserRenderer(pendulum(), auto_start=False, **options)
meshes = lambda **options: painter().meshes([0, 0], **options)
colored = lambda **fields: meshes(color_config=RendererColorConfig(**fields))


def segment(order=0, nodes=5, **changes):
    link = LinkSpec.circular(**dict(E=1e6, nu=0.3, rho=1e3, eta=1e3, L=0.1, r=0.01) | changes)
    return GVSSegment(link, JointSpec.fixed(), StrainBasisSpec("legendre", [1] * 6, order), nodes)


@pytest.mark.parametrize("module", [so3, se2, se3, poses, rotations], ids=lambda m: m.__name__)
def test_geometry_refuses_nan(module):
    functions = [f for name in module.__all__ if inspect.isfunction(f := getattr(module, name))]
    assert len(functions) >= 4
    for function in functions:
        names = list(inspect.signature(function).parameters)
        shape = (6,) if names == ["rotation_6d"] else ()
        with pytest.raises(ValueError, match=f"`{names[0]}` must be finite"):
            function(*[np.full(shape, NAN)] * len(names))


NOT_FINITE = {
    "g_tips": lambda: rod_a().inverse_kinematics(np.full((1, 4, 4), NAN)),
    "chi_tips": lambda: rod_a(planar=True).inverse_kinematics([[0, NAN, 0]]),
    "pose": lambda: presets.planar_hsa().inverse_kinematics_end_effector([0, NAN, 0]),
    "xi": lambda: presets.planar_hsa().virtual_to_physical_strains([0, NAN, 0]),
    "xi_rods": lambda: presets.planar_hsa().physical_to_virtual_strains(np.full((1, 2, 3), NAN)),
    "z": lambda: presets.planar_hsa("fpu_hysteresis_control").hysteresis_force([0, 0, 0], [NAN]),
    "actuation_matrix": lambda: pendulum().actuator_efforts(
        [0, 0], [0, 0], actuation_matrix=np.full((2, 2), NAN)
    ),
    "ed": lambda: PID([0.0], [NAN], [0.0]),
    "integral_error": lambda: control.PIDControllerState([NAN]),
    "t": lambda: control.ConfigurationSpacePIDController(pendulum(), GOAL, PID)(
        SystemState(NAN, REST.y)
    ),
    "pose_desired": lambda: OperationalSpaceDynamics(pendulum(), 0.1).compute_pose_error(
        [0, 0, 0], [0, NAN, 0]
    ),
    "look_at": lambda: meshes(camera_config=CameraConfig(look_at=[0, NAN, 0])),
}


@pytest.mark.parametrize("name", NOT_FINITE)
def test_nan_is_refused(name):
    with pytest.raises(ValueError, match=f"`{name}` must be finite"):
        NOT_FINITE[name]()


SWITCHES = {
    "throw": lambda **flag: pendulum().rollout_to(REST, **flag),
    "progress": lambda **flag: pendulum().rollout_discrete_closed_loop_to(REST, print, **flag),
    "is_planar": lambda **flag: control.ReferenceTrajectory([0.0], [[0.0]], **flag),
    "reference_in_configuration_space": lambda **flag: control.ActuationSpacePIDController(
        ActuationSpaceDynamics(pendulum()), GOAL, PID, **flag
    ),
    "render_actuators": meshes,
    "trace_tip": lambda **flag: painter().render_sequence([0], [[0, 0]], **flag),
    "show": lambda **flag: painter().animate([0], [[0, 0]], **flag),
    "open_browser": viewer,
    "wireframe": viewer,
    "blocking": lambda **flag: viewer().show([0, 0], **flag),
    "loop": lambda **flag: viewer().render_sequence([0], [[0, 0]], **flag),
}


@pytest.mark.parametrize("name", SWITCHES)
def test_a_word_is_not_a_switch(name):
    with pytest.raises(TypeError, match=f"`{name}` must be True or False"):
        SWITCHES[name](**{name: "false"})


WRONG_TYPES = {
    "nu": lambda: GVS.from_segments([segment(nu=None)]),
    "eta": lambda: GVS.from_segments([segment(eta=None)]),
    "params": lambda: PCS(presets.isupport_arm().params),
    "segments": lambda: GVS.from_segments(None),
    "symbolic_expression_path": lambda: PlanarHSAStructure([True, True, False]),
    "index": lambda: pendulum().update_actuator_params("tendons"),
    "robot": lambda: analyze_actuation_matrix(np.eye(2)),
    "x_des_fn": lambda: control.ReferenceTrajectory([0.0], x_des_fn=lambda t: [np.sin(t)]),
    "color_config.backbone": lambda: colored(backbone="red"),
    "kind_radii": lambda: colored(actuators=ActuatorStyleConfig(kind_radii=0.1)),
    "video_config": lambda: painter().render_sequence([0], [[0, 0]], video_config="h264"),
    "ax": lambda: painter().draw([0, 0], "left"),
    "figure": lambda: plot_trajectory(pendulum(), REST, "motion.png"),
    "load": lambda: viewer().start_live_mode(load=()),
}


@pytest.mark.parametrize("name", WRONG_TYPES)
def test_a_wrong_type_or_keyword_is_named(name):
    with pytest.raises(TypeError, match=f"`{name}`"):
        WRONG_TYPES[name]()


IMPOSSIBLE = {
    "wall_thickness": lambda: GVS.from_segments([segment(wall_thickness=-1e-3)]),
    "E": lambda: GVS.from_segments([segment(E=-1.0)]),
    "r_f": lambda: GVS.from_segments([segment(r_f=-1.0)]),
    "rotation_6d": lambda: rotations.rotation_6d_to_matrix([1, 2, 3, 2, 4, 6]),
    "x_des_ts": lambda: control.ReferenceTrajectory(
        [0.0], np.zeros((1, 9)), rotation_representation="rotation_matrix_6d"
    ),
    "kind_colors": lambda: colored(actuators=ActuatorStyleConfig(kind_colors={"tendons": "red"})),
    "robot_palette": lambda: colored(backbone=BackboneColorConfig(robot_palette="viridos")),
    "max_dof": lambda: GVS.from_segments([segment()] * 30, max_dof=2000),
    "width": lambda: painter(width=10**6),
    "num_points": lambda: painter(num_points=10**9),
    "cylinder_sections": lambda: viewer(cylinder_sections=10**6),
}


@pytest.mark.parametrize("name", IMPOSSIBLE)
def test_an_impossible_value_is_named(name):
    with pytest.raises(ValueError, match=f"`{name}`"):
        IMPOSSIBLE[name]()


@pytest.mark.parametrize(
    ("build", "largest", "limit"),
    [
        (presets.tendon_arm, 333, 2000),
        (presets.isupport_arm, 333, 2000),
        (lambda count: GVS.from_segments([segment(32, 33)] * count), 10, 2000),
        (lambda nodes: rod_a(structure=PCSStructure(nodes)), 64, 64),
        (lambda nodes: GVS.from_segments([segment(nodes=nodes)]), 64, 64),
        (lambda order: GVS.from_segments([segment(order, 64)]), 32, 32),
    ],
)
def test_a_robot_is_built_up_to_each_limit_and_no_further(build, largest, limit):
    assert 0 < build(largest).num_dofs <= 2000
    with pytest.raises(ValueError, match=f" {limit}; got"):
        build(largest + 1)


def test_too_long_a_chain_is_refused_where_it_passes_the_limit():
    with pytest.raises(ValueError, match=r"up to `segments\[333\]`"):
        GVS.from_segments([segment()] * 10**6)
