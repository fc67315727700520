"""The cases. Each is measured in a process of its own, with an empty cache of kernels.

A case yields what it has measured so far, so one that is stopped keeps its earlier results.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from . import balls, box, catheter, environments, hand, ours, ropes, tentacle

SCENES = {"tentacle": tentacle, "hand": hand, "box": box}
ROPE_PEERS = {"pyelastica": "PyElastica", "mujoco": "MuJoCo"}
STEP = 0.01  # s; the `solver_dt` of the rows that have constant steps
MEMBERS, ENVIRONMENTS = 32, 256


class Case(NamedTuple):
    """`interpreter` says who runs it. `members` is the default size of its batch, if it has one."""

    run: Callable[..., Iterator[dict]]
    interpreter: Literal["ours", "mujoco", "suite"] = "ours"
    members: int | None = None

    @property
    def side(self) -> str:
        return "ours" if self.interpreter == "ours" else "peers"


def _cases() -> Iterator[tuple[str, Case]]:
    for name, module in SCENES.items():
        build = module.scene
        yield f"{name}/mujoco", Case(module.mujoco_ladder, "mujoco")
        yield f"{name}/reference", Case(partial(ours.reference, build))
        for knob in ours.LADDERS:
            yield f"{name}/{knob}", Case(partial(ours.ladder, build, knob))
        for kind, options in (("default", {}), ("stepped", {"solver_dt": STEP})):
            batch = partial(ours.batch, build, **options)
            yield f"{name}/{kind}", Case(partial(ours.rollout, build, **options))
            yield f"{name}/{kind}_batch", Case(batch, members=MEMBERS)
            yield f"{name}/{kind}_gradient", Case(partial(ours.gradient, build, **options))
        yield f"{name}/forces", Case(partial(ours.forces, build))
    yield "arm/default", Case(ours.plain_arm)
    for name in environments.TASKS:
        yield f"{name}/mujoco", Case(partial(environments.mujoco_steps, name), "mujoco")
        yield f"{name}/default", Case(partial(environments.our_steps, name), members=ENVIRONMENTS)
    for count in 2, 20:
        yield f"balls/{count}", Case(partial(ours.rollout, partial(balls.scene, count=count)))
    for name in ropes.MESHES:
        for peer in ROPE_PEERS:
            yield f"{name}/{peer}", Case(partial(ropes.peer_run, name, peer), "suite")
        yield f"{name}/default", Case(partial(ropes.our_run, name))
    yield "catheter/default", Case(catheter.our_run)


CASES = dict(_cases())
