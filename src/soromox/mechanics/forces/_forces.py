"""The one interface of all forces: springs, actuators, loads, contact and feedback.

The equations of a model are r = 0, with the unknowns x = [q̈, ż] and the residual

    r = [M q̈ + C q̇ + G − Σ force,  ż − Σ rate].

Here z are the first-order states, such as a tendon's slip or a controller's integral.

Within a stage of the stiff solver, a change δx also changes q̇ and z by γh δx, and q by (γh)² δx.
Here h is the step and γ is the diagonal of the solver's tableau; the code calls their product
`gamma_h`. A force's *slope* is what it then adds to ∂r/∂x. For a spring K with a damper D, that is
γh D + (γh)² K.

Slopes only steer iterations whose residuals are checked, so they may leave out whatever is not
stiff. They come in four forms, `Blocks`, `LocalStates`, `LowRank` and `Dense`, which `_matrix`
turns into Newton's matrix. A force that knows only a part of the chain gives `Blocks` as
`ElementBlocks`.
"""

import abc
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from soromox.mechanics.chain._chain import Chain
from soromox.mechanics.chain._shapes import State
from soromox.mechanics.chain._spatial import Coordinates, Scalar, Wrench
from soromox.mechanics.chain._sweep import Sweep
from soromox.mechanics.contact._contacts import Contacts
from soromox.mechanics.dynamics._articulated import Block
from soromox.mechanics.dynamics._dynamics import Wrenches, transmit
from soromox.mechanics.forces._continuum import Table, sorted_into_runs
from soromox.native.interface import add, map_over

if TYPE_CHECKING:
    from soromox.mechanics.forces._cut import Cut

__all__ = [
    "Blocks",
    "Dense",
    "ElementBlocks",
    "Force",
    "Instant",
    "Linearized",
    "Loading",
    "LocalStates",
    "LowRank",
    "Slope",
    "StateForce",
    "States",
    "Unknowns",
    "derivatives_by_unknowns",
    "linearize_all",
    "placed",
    "stacked",
    "total",
]

States = Float[Array, " z"]
Unknowns = Float[Array, " unknowns"]


class Instant(NamedTuple):
    """All that a force may depend on beside the chain's motion."""

    t: Scalar
    u: Float[Array, " channels"]
    z: States  # the first-order states of the whole model


class Loading(NamedTuple):
    """What a force does. A part that is None is zero.

    A wrench w on a section of an element, whose Jacobian is J, has two parts: Jᵀ w in `force`, and
    w itself in `wrenches`.
    """

    force: Coordinates | None = None
    wrenches: Wrenches | None = None
    rate: States | None = None
    feedback: Float[Array, " channels"] | None = None  # what a controller adds to the input

    @staticmethod
    def of_elements(chain: Chain, by_run: Sequence[Float[Array, "count 6+k"]]) -> "Loading":
        """From a row for each element: the wrench on its base, then the force on its own q."""
        force = chain.join([rows[:, 6:] for rows in by_run])
        return Loading(force, [rows[:, :6] for rows in by_run])

    def generalized_force(self, sweep: Sweep) -> Coordinates:
        """`force` plus the generalized force of `wrenches`. Both must be given."""
        assert self.force is not None and self.wrenches is not None
        return self.force + transmit(sweep, self.wrenches)


class Blocks(NamedTuple):
    """A slope that acts within elements, and so folds into the articulated-body recursion."""

    runs: Sequence[Block]


class ElementBlocks(eqx.Module):
    """Symmetric `Blocks` on the own coordinates of some like elements, in any runs."""

    blocks: Float[Array, "element k k"]
    # The places of each element's coordinates in q, by which it is recognised; −1 if unused.
    coordinates: Table = eqx.field(static=True)

    def on(self, chain: Chain) -> Blocks:
        runs = [run.coordinates for run in chain.runs]
        return Blocks(list(map(Block, sorted_into_runs(self.blocks, self.coordinates, runs))))


class LowRank(NamedTuple):
    """The slope leftᵀ right. Unless it is `active`, it is zero and costs nothing."""

    left: Float[Array, "rank unknowns"]
    right: Float[Array, "rank unknowns"]
    active: Bool[Array, ""] | None = None


class Dense(NamedTuple):
    """A slope without structure. Unless it is `active`, it is zero and costs nothing."""

    columns: Float[Array, "unknowns unknowns"]  # row i is the derivative by unknown i
    active: Bool[Array, ""] | None = None


class LocalStates(eqx.Module):
    """The slope of first-order states that are each coupled to just one element.

    The states of relaxation are such. Let x be an element's accelerations and ξ the rates of its
    states, with the residuals r and ρ. Newton's equations for them are

        A x + `force_by_state` ξ = r,    ξ / `retention` − `state_by_coordinate` x = ρ.

    The second one gives ξ from x. Putting that into the first adds a block to A, which the force
    has to give as `Blocks` as well.
    """

    retention: Float[Array, "element term"]
    force_by_state: Float[Array, "element k term"]  # each state acts on its own coordinate
    state_by_coordinate: Float[Array, "element k k"]  # the same for each term
    # The places of each element's coordinates in q, and of their first terms in z; −1 if unused.
    coordinates: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    states: tuple[tuple[int, ...], ...] = eqx.field(static=True)


Slope = Blocks | ElementBlocks | LowRank | Dense | LocalStates


class Linearized(NamedTuple):
    """A force's loading in one state, and its slopes there."""

    loading: Loading
    slopes: tuple[Slope, ...] = ()
    linear_speed: ArrayLike = np.inf  # the change of speed [m/s] over which the slopes hold
    memory: PyTree = None  # what `relinearize` gets in the next of Newton's iterations
    contacts: Contacts | None = None  # in the place of slopes, for a force that `is_contact`


class Force(eqx.Module):
    """One term on the right side of the equations. If it is not stiff, it needs only `apply`."""

    # If no force of a model reads `sweep.elements`, they may be left out.
    reads_elements: ClassVar[bool] = False
    is_contact: ClassVar[bool] = False
    is_field: ClassVar[bool] = False  # whether it fills space, so that the body may cross it
    # Whether it reads `now.u`. Any `StateForce` is taken to.
    reads_input: ClassVar[bool] = False

    @abc.abstractmethod
    def apply(self, sweep: Sweep, now: Instant) -> Loading: ...

    def linearize(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> Linearized:
        """The loading, and the slopes that are cheap enough for each of Newton's iterations."""
        return Linearized(self.apply(sweep, now))

    def relinearize(
        self, sweep: Sweep, now: Instant, gamma_h: Scalar, memory: PyTree
    ) -> Linearized:
        """Like `linearize`, with the `memory` of Newton's last iteration; at first it is zeros."""
        return self.linearize(sweep, now, gamma_h)

    def costly_slopes(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> tuple[Slope, ...]:
        """The slopes that are found only once a step. They are never `Blocks`."""
        return ()

    def inertia(self, sweep: Sweep, now: Instant) -> Blocks:
        """The mass that it adds, which is its slope at a `gamma_h` of zero. See `has_inertia`."""
        raise NotImplementedError

    def beyond(self, cut: "Cut", now: Instant) -> Wrench:
        """The wrench that it applies to all beyond a cut, about the world's origin.

        It is zero for a force within the body, as of a tendon, whose parts cancel there.
        """
        return jnp.zeros(6)

    def clearance(self, sweep: Sweep, now: Instant) -> ArrayLike:
        """How far [m] a step of statics may move the body without passing through something."""
        return np.inf

    def in_statics(self) -> "Force":
        """The force as statics takes it. A tendon's friction is then that of pulling in."""
        return self

    def can_touch(self) -> bool:
        """Whether it gives a list of `Contacts`."""
        return False

    def in_increment(self, duration: Scalar, holds_pressures: bool) -> "Force":
        """A contact as a slow move takes it, whose change of q is q̇ times the `duration`.

        If it `holds_pressures`, its derivatives leave out the slopes of the law, which its list of
        `Contacts` gives. They are then those of the geometry alone.
        """
        raise NotImplementedError

    def steady_states(self, q: Coordinates, now: Instant) -> States | None:
        """Where its own states settle while the chain rests at q.

        The result has all the model's states, with zeros for those of other forces.
        """
        return None

    def states_after(self, before: Coordinates, q: Coordinates, now: Instant) -> States | None:
        """Its states after a slow move to q from `before`, where they were `now.z`."""
        return self.steady_states(q, now)

    @property
    def has_inertia(self) -> bool:
        """Whether it reads the accelerations. It must be linear in them."""
        return False

    @property
    def is_conservative(self) -> bool:
        """Whether it is known to be the gradient of an energy, apart from dampers that drain it."""
        return False

    @property
    def is_smooth(self) -> bool:
        """False if it may have a kink, or turn round as abruptly as friction does."""
        return True

    @property
    def has_dry_friction(self) -> bool:
        """Whether it jumps as its sliding turns round, as a tendon's friction does."""
        return False

    @property
    def is_tie(self) -> bool:
        """Whether it is a spring between elements, which may be far stiffer than their own."""
        return False


class StateForce(Force):
    """A force that reads only q, q̇ and the instant. Its slope is dense, and comes from autodiff."""

    @abc.abstractmethod
    def of_state(self, state: State, now: Instant) -> Loading:
        """The loading, without `wrenches`."""

    @property
    def has_dense_slope(self) -> bool:
        """False if it gives a slope of its own, or needs none."""
        return True

    def apply(self, sweep: Sweep, now: Instant) -> Loading:
        return self.of_state(sweep.state, now)

    def costly_slopes(self, sweep: Sweep, now: Instant, gamma_h: Scalar) -> tuple[Slope, ...]:
        def resistance(state: State, now: Instant) -> Unknowns:
            return -stacked(self.of_state(state, now), state, now)

        if not self.has_dense_slope:
            return ()
        return (Dense(derivatives_by_unknowns(resistance, sweep.state, now, gamma_h)),)

    @property
    def is_smooth(self) -> bool:
        return not self.has_dense_slope


def total(loadings: Iterable[Loading]) -> Loading:
    """The sum of the loadings. A part stays None if it is None in all of them."""

    def plus(a: PyTree, b: PyTree) -> PyTree:
        return b if a is None else a if b is None else add(a, b)

    result = Loading()
    for loading in loadings:
        result = Loading(*map(plus, result, loading))
    return result


def linearize_all(
    forces: Sequence[Force], sweep: Sweep, now: Instant, gamma_h: Scalar, memory: tuple | None
) -> Linearized:
    """The forces as one. Its memory has an entry for each of them."""
    if memory is None:
        parts = [force.linearize(sweep, now, gamma_h) for force in forces]
    else:
        both = zip(forces, memory, strict=True)
        parts = [force.relinearize(sweep, now, gamma_h, own) for force, own in both]
    return Linearized(
        loading=total(part.loading for part in parts),
        slopes=tuple(slope for part in parts for slope in part.slopes),
        linear_speed=jnp.min(jnp.array([np.inf, *(part.linear_speed for part in parts)])),
        memory=tuple(part.memory for part in parts),
    )


def stacked(loading: Loading, state: State, now: Instant) -> Unknowns:
    """The loading as a vector like the unknowns, [force, rate]. Its wrenches are left out."""
    force = jnp.zeros_like(state.q) if loading.force is None else loading.force
    return jnp.concatenate([force, jnp.zeros_like(now.z) if loading.rate is None else loading.rate])


def placed(values: Float[Array, "... part"], start: int, size: int) -> Float[Array, "... size"]:
    """Pad the last axis with zeros to `size`, so that the values begin at the index `start`."""
    padding = (start, size - start - values.shape[-1])
    return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [padding])


def derivatives_by_unknowns(
    f: Callable[[State, Instant], Array], state: State, now: Instant, gamma_h: Scalar
) -> Float[Array, "unknowns ..."]:
    """Row i is the derivative of f by unknown i.

    A kink such as |z|ⁿ at zero has no finite slope. Newton's method does without it.
    """
    n = len(state.q)

    def moved(q: Coordinates, qd: Coordinates, z: States) -> Array:
        return f(state._replace(q=q, qd=qd), now._replace(z=z))

    def derivative(dx: Unknowns) -> Array:
        changes = gamma_h**2 * dx[:n], gamma_h * dx[:n], gamma_h * dx[n:]
        change = jax.jvp(moved, (state.q, state.qd, now.z), changes)[1]
        return jnp.where(jnp.isfinite(change), change, 0.0)

    return map_over(derivative, jnp.eye(n + len(now.z)))
