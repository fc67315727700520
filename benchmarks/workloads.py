"""What is measured. A workload is one decorated function that runs unchanged on both sides.

It takes a `Robot` and returns a dict with "seconds" and a "result" on which the sides must agree.
`timing.measure` makes such a dict, and the report gives the workload a row for each robot.
"""

import resource
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from . import (
    assemblies,
    closed_loop,
    compilations,
    costs,
    loops,
    peers,
    rollouts,
    start_up,
    statics,
)
from .evaluations import bent_state, mean_rate, time_one
from .registry import OURS, PEERS, WORKLOADS, workload
from .robots import DURATION, HELD_OUT, ROBOTS, SAVE_DT, UPSTREAM
from .rollouts import TIP_ERROR, UPSTREAM_BEST, OurSetting, from_rest, rms_distance, trial
from .timing import best_time, measure

__all__ = ["MEMORY_BATCH", "WORKLOADS"]

BATCH = 256
MEMORY_BATCH = 4096
_EVERY_ROBOT = (*ROBOTS, *HELD_OUT)


# Rollouts

_PATHS_AGREE = {"deviation": rms_distance, "bound": 2 * TIP_ERROR}


@workload("Process start to first trajectory, empty cache", **_PATHS_AGREE)
def start(robot):
    run = start_up.first_run(robot, "rollout")
    return {"seconds": run.to_result, "result": robot.tip_path(run.result)}


@workload("Process start to first trajectory, second run", **_PATHS_AGREE)
def restart(robot):
    """Upstream has JAX's persistent cache, and we have our own."""
    runs = [start_up.later_run(robot, "rollout") for _ in range(1 if UPSTREAM else 3)]
    return {"seconds": min(x.to_result for x in runs), "result": robot.tip_path(runs[0].result)}


@workload(cost="A second run of a rollout, against a bare JAX program", sides=OURS)
def second_rollout(robot):
    return start_up.against_bare_jax(robot, "rollout")


@workload(cost="A second run of a gradient, likewise", robots=("pcs2",), sides=OURS)
def second_gradient(robot):
    return start_up.against_bare_jax(robot, "gradient")


@workload(cost="A second run of a batch, likewise", robots=("pcs2",), sides=OURS)
def second_batch(robot):
    return start_up.against_bare_jax(robot, "batch")


@workload(robots=("pcs2",), sides=OURS, alone=True)
def new_duration(robot):
    return compilations.new_duration(robot)


@workload(robots=("pcs2",), sides=OURS, alone=True)
def new_number(robot):
    return compilations.new_number(robot)


@workload(
    "3 s rollout to 0.1 mm, best settings",
    robots=_EVERY_ROBOT,
    deviation=rms_distance,
    bound=TIP_ERROR,
)
def rollout(robot):
    """Our result is the converged path, so that agreement also checks upstream's accuracy."""
    if UPSTREAM:
        return trial(robot, UPSTREAM_BEST[robot.name][0])
    converged = rollouts.converged_path(robot)
    best = trial(robot, rollouts.our_best(robot))
    return best | {"result": converged, "error": rms_distance(best["result"], converged)}


@workload(
    "3 s rollout, our default arguments",
    robots=_EVERY_ROBOT,
    sides=OURS,
    baseline="rollout",
    **_PATHS_AGREE,
)
def default(robot):
    measured = rollouts.time_default(robot)
    path = robot.tip_path(measured["result"])
    return measured | {"result": path, "error": rms_distance(path, rollouts.converged_path(robot))}


# Upstream needs many minutes for the gradient of 20 segments.
_GRADIENTS_AGREE = {"robots": tuple(name for name in ROBOTS if name != "pcs20"), "bound": 0.02}


@workload("Reverse gradient of a rollout, best settings", **_GRADIENTS_AGREE)
def rollout_gradient(robot):
    best = UPSTREAM_BEST[robot.name][0] if UPSTREAM else rollouts.our_best(robot)
    return rollouts.time_gradient(robot, best)


@workload(
    "Reverse gradient of a rollout, our default arguments",
    sides=OURS,
    baseline="rollout_gradient",
    **_GRADIENTS_AGREE,
)
def default_gradient(robot):
    return rollouts.time_gradient(robot, None)


@workload(
    "3 s closed loop to 0.1 mm",
    robots=tuple(closed_loop.UPSTREAM_BEST),
    deviation=rms_distance,
    bound=TIP_ERROR,
)
def control(robot):
    controlled = closed_loop.Controlled.of(robot)
    if UPSTREAM:
        return trial(controlled, closed_loop.UPSTREAM_BEST[robot.name])
    return rollout(controlled)


# Forward dynamics


@workload("One robot, per evaluation", robots=_EVERY_ROBOT)
def one(robot):
    if UPSTREAM:
        return time_one(robot)
    from soromox.native import explain

    measured = time_one(robot)
    dynamics = lambda y, u: robot.model.forward_dynamics(0.0, y, (u,))
    reports = explain(dynamics, bent_state(robot), robot.u)
    if not all(report.native for report in reports):
        raise RuntimeError(f"The dynamics of {robot.name} fell back to XLA: {reports}")
    return measured | {"operations": sum(report.operations for report in reports)}


@workload(f"{BATCH} robots, per evaluation", robots=_EVERY_ROBOT)
def batch(robot):
    steps = 40 // robot.segments
    scan = jax.vmap(lambda y, u: mean_rate(robot.model, y, u, steps))
    inputs = np.tile(robot.u, (BATCH, 1))
    return measure(scan, bent_state(robot, BATCH), inputs, evaluations=BATCH * steps)


@workload(f"{BATCH} robots with different params")
def batch_params(robot):
    """The densities differ, but every array of the model has a batch axis."""
    steps = 40 // robot.segments
    models = eqx.filter_jit(eqx.filter_vmap(robot.scaled))(np.linspace(0.8, 1.2, BATCH))
    arrays, rest = eqx.partition(models, eqx.is_array)
    scan = jax.vmap(lambda arrays, y, u: mean_rate(eqx.combine(arrays, rest), y, u, steps))
    inputs = np.tile(robot.u, (BATCH, 1))
    return measure(scan, arrays, bent_state(robot, BATCH), inputs, evaluations=BATCH * steps)


@workload("Reverse gradient through a scan, per evaluation")
def gradient(robot):
    """With respect to the initial state and the input."""
    steps = 400 // robot.segments
    loss = lambda y, u: jnp.sum(mean_rate(robot.model, y, u, steps) ** 2)
    slope = lambda y, u: jnp.concatenate(jax.grad(loss, argnums=(0, 1))(y, u))
    return measure(slope, bent_state(robot), robot.u, evaluations=steps)


@workload("Rigid chain, against Pinocchio's `aba`", robots=("umarm",), bound=1e-9)
def chain(robot):
    """Without input, as Pinocchio has no muscles."""
    y, steps = bent_state(robot), 1000
    if UPSTREAM:
        return peers.pinocchio_chain(y)
    measured = measure(lambda y: mean_rate(robot.model, y, None, steps), y, evaluations=steps)
    return measured | {"result": robot.model.forward_dynamics(0.0, y)[robot.dofs :]}


@workload(
    "Rigid tree from URDF, against Pinocchio", robots=tuple(assemblies.URDF_FILES), bound=1e-9
)
def tree(name):
    return assemblies.pinocchio_tree(name) if UPSTREAM else assemblies.our_tree(name)


_XLA = {"robots": ("pcs2", "gvs2"), "sides": OURS}


@workload("Forced XLA, one robot", baseline="one", **_XLA)
def xla_one(robot):
    from soromox.native import use_xla

    with use_xla():
        return time_one(robot)


@workload(f"Forced XLA, {BATCH} robots", baseline="batch", **_XLA)
def xla_batch(robot):
    from soromox.native import use_xla

    with use_xla():
        return batch(robot)


# Eager calls


def _eager(method, *args):
    args, calls = jax.device_put(args), 100
    call = lambda: jax.block_until_ready(method(*args))
    result = call()
    seconds, _ = best_time(lambda: [call() for _ in range(calls)], budget=0.2)
    return {"seconds": seconds / calls, "result": result}


@workload("Eager `forward_kinematics`", robots=("pcs2", "gvs2"))
def eager_pose(robot):
    return _eager(robot.model.forward_kinematics, bent_state(robot)[: robot.dofs], 0.45)


@workload("Eager `inertia_matrix`", robots=("pcs2", "gvs2"))
def eager_inertia(robot):
    return _eager(robot.model.inertia_matrix, bent_state(robot)[: robot.dofs])


# Error against time, for the rod falling under its own weight


@workload(robots=("pcs2", "pcs8", "gvs2"), sides=PEERS)
def fall_upstream(robot):
    setting = UPSTREAM_BEST[robot.name][0]
    return {"trials": [trial(robot, setting, pull=0.0, budget=0.2)]}


@workload(robots=("pcs2", "pcs8", "pcs20", "gvs1", "gvs2"), sides=OURS)
def fall(robot):
    settings = [OurSetting("solver_dt", step) for step in (0.1, 0.05, 0.03, 0.02, 0.01)]
    return {"trials": [trial(robot, s, pull=0.0, budget=0.05) for s in settings]}


@workload(robots=("pcs80", "gvs8"), sides=OURS)
def fall_converged(robot):
    fall = lambda dt, duration: from_rest(robot, 0 * robot.u, duration, solver_dt=dt)
    path = robot.tip_path(fall(0.005, DURATION))
    if robot.family == "GVS":
        return {"converged": path}
    return {"converged": path, "sag": robot.tip_path(fall(0.05, 10 * DURATION))[-1]}


@workload(robots=("rod",), sides=PEERS)
def fall_mujoco(_):
    return peers.mujoco_trials()


@workload(robots=("rod",), sides=PEERS)
def fall_pyelastica(_):
    return peers.elastica_trials()


# Statics, which upstream lacks


@workload(robots=("pcs2",), sides=OURS)
def equilibrium(robot):
    return statics.one(robot)


@workload(robots=("pcs2",), sides=OURS)
def workspace(robot):
    return statics.workspace(robot)


# Costs against ourselves

_LONG = {"robots": ("pcs20",), "sides": OURS}
# The library writes out the loop over a chain of up to four like segments, and keeps it for more.
_UNROLLED = {"robots": ("pcs4", "planar4"), "sides": OURS}


@workload(cost="A point load, against the plain rollout", **_LONG)
def point_load(robot):
    return costs.point_load(robot)


@workload(cost="Wound tendons, against ideal ones", **_LONG)
def wound(robot):
    return costs.wound_tendons(robot)


@workload(cost="Contact with everything far away, against the plain rollout", **_LONG)
def far_contact(robot):
    return costs.far_contact(robot)


@workload(cost="Four objects far away, against ignoring them", robots=("hand",), sides=OURS)
def far_objects(_):
    return costs.far_objects()


@workload(cost="Lying on a floor, against 5 segments", **_LONG)
def floor(robot):
    return costs.floor(robot, segments=5)


@workload(
    cost="Reverse gradient of a default rollout, against the rollout",
    robots=("pcs2", "pcs8", "gvs2"),
    sides=OURS,
)
def gradient_cost(robot):
    return costs.compare(rollouts.time_gradient(robot, None), rollouts.time_default(robot))


@workload(
    cost=f"The same with a network as a load, in a batch of {costs.NETWORK_BATCH}",
    robots=("pcs2",),
    sides=OURS,
)
def network_gradient(robot):
    return costs.network_gradient(robot)


@workload(cost="`model.linearize`, against `model.step`", robots=("pcs2",), sides=OURS)
def linearize(robot):
    return costs.linearize(robot)


@workload(cost="Forward dynamics per segment, 5 segments against 4", **_UNROLLED)
def segment_dynamics(robot):
    return costs.one_more_segment(robot, time_one)


@workload(cost="Default rollout per segment, 5 segments against 4", **_UNROLLED)
def segment_rollout(robot):
    return costs.one_more_segment(robot, rollouts.time_default)


# Assemblies


@workload(cost="An assembly of one part, against that part", robots=("pcs2", "gvs2"), sides=OURS)
def one_part(robot):
    return assemblies.one_part(robot)


@workload(cost="Default rollout of 30 fingers, against 3", robots=("hand",), sides=OURS)
def fingers(_):
    return assemblies.hands()


@workload(cost="Static solve with 30 loops, against 3", robots=("plate",), sides=OURS)
def loops_statics(_):
    return assemblies.loops_statics()


@workload(cost="Default rollout with 30 loops, against 3", robots=("plate",), sides=OURS)
def loops_rollout(_):
    return assemblies.loops_rollout()


@workload(robots=("platform",), sides=OURS)
def parallel(_):
    return assemblies.platform()


# The model inside a loop


@workload(robots=("pcs2",), sides=OURS, alone=True)
def loop_control(robot):
    return loops.control(robot)


@workload(robots=("pcs2",), sides=OURS)
def loop_vector(robot):
    return loops.vector_environment(robot)


@workload(robots=("pcs2",), sides=OURS, alone=True)
def loop_memory(robot):
    return loops.long_run(robot)


# Limits of the machine


def _peak_memory(result) -> dict:
    if not np.all(np.isfinite(result)):
        raise RuntimeError("The result is not finite.")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"bytes": peak if sys.platform == "darwin" else 1024 * peak}


@workload(robots=("pcs2",), sides=OURS, alone=True)
def memory_batch(robot):
    inputs = np.outer(np.linspace(0.5, 1.0, MEMORY_BATCH), robot.u)
    return _peak_memory(jax.jit(jax.vmap(lambda u: from_rest(robot, u)))(inputs))


@workload(robots=("pcs2",), sides=OURS, alone=True)
def memory_gradient(robot):
    loss = lambda u: jnp.sum(from_rest(robot, u, duration=10.0) ** 2) * SAVE_DT
    return _peak_memory(jax.jit(jax.grad(loss))(robot.u))


@workload(robots=("torus",), sides=OURS, alone=True)
def mesh_field(_):
    import trimesh

    from soromox.environment import Mesh

    torus = trimesh.creation.torus(0.1, 0.03, major_sections=1000, minor_sections=500)
    seconds, mesh = best_time(lambda: Mesh((torus.vertices, torus.faces)))
    return _peak_memory(mesh.distance([0, 0, 0])) | {"seconds": seconds}


@workload(robots=("pcs2",), sides=OURS)
def peak(_):
    """The rate [1/s] of floating-point operations in a large matrix product, on all cores."""
    n = 2000
    matrix = np.ones((n, n))
    return {"rate": 2 * n**3 / best_time(lambda: matrix @ matrix)[0]}


# Runs only under `--search`


@workload(robots=_EVERY_ROBOT, sides=())
def search(robot):
    settings = [rollouts.search_upstream(robot)]
    if robot.name in closed_loop.UPSTREAM_BEST:
        settings.append(
            ("closed loop", rollouts.search_upstream(closed_loop.Controlled.of(robot))[1])
        )
    return {"settings": settings}
