"""Keep the momentum of a floating robot, so that its inner forces cannot move it.

Momentum is not linear in the state, so each step of a Runge–Kutta method changes it by that step's
error. Nothing ever takes such an error back. After a quick inner motion, as of a servo, the robot
would drift for good.

The rate of the momentum has no such error: at each stage of a step it is the sum of the outer
forces, whatever the inner ones do. So the step's own quadrature of that rate tells what the
momentum must be at the step's end, and a double quadrature tells where the centre of mass must be.
The joint on which the robot floats is then corrected to meet both. Such a projection keeps the
order of the step.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.geometry.interface import cross
from soromox.mechanics.chain._chain import ABSENT, FOLLOWS, Chain
from soromox.mechanics.chain._places import WORLD
from soromox.mechanics.chain._shapes import Joint, State, last
from soromox.mechanics.chain._spatial import Coordinates, Inertia, Pose, Wrench
from soromox.mechanics.chain._sweep import MassSums, SweptElement, sweep
from soromox.mechanics.chain._walks import Link, inward
from soromox.native.interface import add, map_over, take

__all__ = ["Quadrature", "Root", "conserve_momentum", "free_roots"]

Own = Float[Array, " k"]


class Root(NamedTuple):
    """An element of a chain, by the index of its run and its row in that run."""

    run: int
    row: int


class Quadrature(NamedTuple):
    """A step of the length h, and the weights of its stages in a first and a second integral."""

    h: Float[Array, ""]
    once: Float[Array, " stages"]
    twice: Float[Array, " stages"]


class _Totals(NamedTuple):
    """The sums over an element and all that it carries, in that element's base frame."""

    inertia: Inertia
    momentum: Wrench
    rate: Wrench  # of the momentum, if that frame is at rest


def free_roots(chain: Chain, servoed: Collection[int] = ()) -> tuple[Root, ...]:
    """The joints to correct. Each stands on the world, and carries something that moves by itself.

    They are the planar and the free joints. If there are `servoed` coordinates, whose quick motion
    would also push a cart or spin a turntable, they are all joints that have none of those.
    """
    parents = dict(_parents(chain))
    slots = lambda element: set(chain.runs[element.run].coordinates[element.row]) - {ABSENT}

    def moving_ancestors(element: Root) -> set[Root]:
        return {
            ancestor
            for parent in parents[element]
            for ancestor in ({parent} if slots(parent) else moving_ancestors(parent))
        }

    def is_free(element: Root) -> bool:
        joint, own = chain.runs[element.run].shape, slots(element)
        if not isinstance(joint, Joint) or moving_ancestors(element):
            return False
        return not own.intersection(servoed) if servoed else joint.tumbles

    carriers = {carrier for x in parents if slots(x) for carrier in moving_ancestors(x)}
    return tuple(sorted(filter(is_free, carriers)))


def _parents(chain: Chain) -> Iterator[tuple[Root, list[Root]]]:
    """Each element with those that may carry it: none on the world, and several along a rod."""
    on_mount: dict[int, list[Root]] = {}
    for group in chain.mounts.groups:
        for i, mount in enumerate(group.members):
            if group.run != WORLD:
                rows = group.tips[i : i + 1] or range(len(chain.runs[group.run].segments))
                on_mount.setdefault(mount, []).extend(Root(group.run, row) for row in rows)
    before: list[Root] = []
    for index, run in enumerate(chain.runs):
        for row, mount in enumerate(run.mounts or [FOLLOWS] * len(run.segments)):
            yield Root(index, row), before if mount == FOLLOWS else on_mount.get(mount, [])
            before = [Root(index, row)]


def conserve_momentum(
    chain: Chain, roots: tuple[Root, ...], states: State, quadrature: Quadrature
) -> tuple[Coordinates, Coordinates]:
    """q and q̇ at a step's end. `states` are stacked: its start, its stages and that end."""
    totals = map_over(lambda state: _totals(chain, roots, state), states)
    q, qd = states.q[-1], states.qd[-1]
    for (run, row), own_totals in zip(roots, totals, strict=True):
        joint = jax.tree.map(lambda leaf, row=row: leaf[row], chain.runs[run].shape)
        slots = np.array(chain.runs[run].coordinates[row])
        own_q, own_qd = _corrected(joint, q[slots], qd[slots], own_totals, quadrature)
        q, qd = q.at[slots].set(own_q), qd.at[slots].set(own_qd)
    return q, qd


def _totals(chain: Chain, roots: tuple[Root, ...], state: State) -> list[_Totals]:
    def across_link(child: _Totals, link: Link) -> _Totals:
        inertia, momentum, rate = child
        wrenches = map(link.pose.wrench_to_parent, (momentum, rate))
        return _Totals(inertia.to_parent(link.pose), *wrenches)

    def step(children: _Totals, element: SweptElement) -> tuple[_Totals, _Totals]:
        sums = element.sums
        momentum = sums.inertia @ element.rates[0] + sums.coupling @ element.state.qd
        totals = add(children, _Totals(sums.inertia, momentum, sums.wrench))
        return totals, totals

    swept = sweep(chain, state, gravity=False)
    nothing = _Totals(MassSums.massless(0).inertia, jnp.zeros(6), jnp.zeros(6))
    by_run = inward(chain, swept.links, nothing, across_link, step, swept.elements)
    return [take(by_run[run], row) for run, row in roots]


def _corrected(
    joint: Joint, q: Own, qd: Own, totals: _Totals, quadrature: Quadrature
) -> tuple[Own, Own]:
    """Shift and push all that the joint carries as one rigid body, along the joint's screws S.

    Angular momentum is taken about a point that follows the centre of mass as far as the joint can
    slide. Gravity has no moment about it, so the errors of the stages' positions do not enter.
    """
    S, (h, once, twice), inertia = joint.screws, quadrature, totals.inertia
    slides = S[3:] * jnp.all(S[:3] == 0, axis=0)
    along_slides = slides @ slides.T  # projects a vector onto the directions in which it slides
    mass, points = inertia.mass[-1], inertia.moment / inertia.mass[:, None] @ along_slides

    def about_points(wrenches: Float[Array, "states 6"]) -> Float[Array, "states 6"]:
        return wrenches.at[:, :3].add(-jax.vmap(cross)(points, wrenches[:, 3:]))

    momenta, rates = about_points(totals.momentum), about_points(totals.rate)[1:-1]
    missing_momentum = momenta[0] + once @ rates - momenta[-1]
    travel = (h * momenta[0, 3:] + twice @ rates[:, 3:]) / mass
    shift = points[0] + along_slides @ travel - points[-1]

    def jacobian(q: Own) -> Float[Array, "6 k"]:
        return last(joint.motions(State.at_rest(q))).jacobian

    def rates_for(twist: Float[Array, "6"], q: Own) -> Own:
        return jnp.linalg.solve(S.T @ jacobian(q), S.T @ twist)

    point = Pose.shift(points[-1])
    locked = jax.tree.map(lambda x: x[-1], inertia).to_parent(point.inverse())
    push = S @ jnp.linalg.solve(S.T @ (locked @ S), S.T @ missing_momentum)
    twist = point.twist_to_child(jacobian(q) @ qd) + push
    q += rates_for(jnp.concatenate([jnp.zeros(3), shift]), q)
    return q, rates_for(Pose.shift(points[-1] + shift).twist_to_parent(twist), q)
