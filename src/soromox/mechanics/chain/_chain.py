"""The description of a robot: a forest of elements, in runs of like ones.

An *element* is a joint with its link, or a piece of rod. It has k coordinates, and stands where
Featherstone has a joint and a body. A *run* stacks elements of the same structure. A *segment* is a
piece of the backbone with a length. One element spans it, and joints may stand before that one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from soromox.mechanics.chain._places import Anchor, Places
from soromox.mechanics.chain._shapes import Shape
from soromox.mechanics.chain._spatial import PLANAR, Coordinates, Inertia, Pose, Scalar, Vector
from soromox.mechanics.forces._continuum import Continuum
from soromox.mechanics.sliding._shape import Sliding
from soromox.native.interface import take

__all__ = ["ABSENT", "FOLLOWS", "Chain", "Masses", "Run"]

ABSENT = -1  # in `Run.coordinates`: a slot that this element does not use
FOLLOWS = -1  # in `Run.mounts`: an element that starts where the one before it ends


class Run(eqx.Module):
    """Like elements, one after the other. Every leaf has a leading axis over them.

    An element starts at its base frame and moves by its shape to its end frame; `exit` leads from
    there to the base of the next element. A run is one loop in a kernel, so compile time follows
    the number of runs, not of elements. Write zeros and ones as NumPy constants: they cost nothing.
    """

    shape: Shape
    exit: Pose
    # Each element has j masses, at the first j frames of `shape.motions`, so the leading axes are
    # (count, j). It is None for massless elements.
    inertia: Inertia | None
    stiffness: Float[Array, "count k k"]
    damping: Float[Array, "count k k"]
    # Where each element finds its k coordinates in q.
    coordinates: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    # The segment of each element. In a serial chain they ascend.
    segments: tuple[int, ...] = eqx.field(static=True)
    # False for joints that stand before the element along which their segment's arc length runs.
    spans_segment: bool = eqx.field(static=True, default=True)
    armature: Float[Array, "count k"] | None = None  # added to the diagonal of M
    # The chain's mount on which each element starts. It is empty if each follows the one before.
    mounts: tuple[int, ...] = eqx.field(static=True, default=())
    has_backbone: bool = eqx.field(static=True, default=True)  # false for rigid bodies
    # For rods, the axial strain at which each collapses in shear. It is infinite if it never does.
    collapse_strain: Float[Array, " count"] | None = None


class Masses(eqx.Module):
    """Rigid bodies fixed to the backbone at the fraction X of a segment, in the section's frame."""

    segment: Int[Array, " masses"]
    X: Float[Array, " masses"]
    inertia: Inertia
    carriers: frozenset[int] = eqx.field(static=True)  # the segments on which they may lie


class Chain(eqx.Module):
    """All that the algorithms know of a robot. Without `mounts`, it is a serial chain.

    Its springs store ½ eᵀ K e + preloadᵀ e + rest_energy, with e = q − rest. K and D are the blocks
    of the runs plus the coupled parts.
    """

    runs: tuple[Run, ...]
    base: Pose  # of the first element, in the world
    gravity: Vector
    segment_length: Float[Array, " segments"]
    # The angle of `base` about z, for a planar chain, whose exits must not turn. Otherwise None.
    base_angle: Scalar | None = None
    # Whether s is clamped to the backbone, or continues the first and last segments.
    clamps: bool = eqx.field(static=True, default=False)
    coupled_stiffness: Float[Array, "dof dof"] | None = None
    coupled_damping: Float[Array, "dof dof"] | None = None
    rest: Coordinates | None = None
    preload: Coordinates | None = None
    rest_energy: Scalar | None = None
    masses: Masses | None = None
    continua: tuple[Continuum, ...] = ()  # the elements whose material is more than these springs
    # Where branches start. A run carries only those of later runs. With one on the world, `base` is
    # the identity.
    mounts: Places = eqx.field(default_factory=Places)
    # The length from a root to the farthest leaf. By default it is the sum of the segments.
    size: Scalar | None = None
    # For each coordinate, the mass of its part and of all that this carries; by default all of it.
    carried_mass: Coordinates | None = None
    # Whether the loops over short runs are unrolled. That takes longer to compile, but lets the
    # compiler drop the products with the zero twist at the base and the zero wrench at the tip.
    unrolls: bool = eqx.field(static=True, default=False)

    @staticmethod
    def empty() -> "Chain":
        """For a system without a body."""
        return Chain((), Pose.identity(), jnp.zeros(3), jnp.zeros(0))

    @property
    def num_dofs(self) -> int:
        return sum(int(present.sum()) for present in self.present())

    @property
    def is_planar(self) -> bool:
        return self.base_angle is not None

    @property
    def slides(self) -> bool:
        """Whether it is one element that consists of sliding rods."""
        return any(isinstance(run.shape, Sliding) for run in self.runs)

    @property
    def sliding(self) -> Sliding | None:
        """The shape of that element."""
        return take(self.runs[0].shape, 0) if self.slides else None  # type: ignore[return-value]

    def usual(self, q: Coordinates | None = None) -> Coordinates:
        """Where to take scales: at q, or at rest. Sliding rods may have no length there."""
        if (shape := self.sliding) is not None:
            return shape.bundle.half_exposed()
        return jnp.zeros(self.num_dofs) if q is None else q

    @property
    def mask(self) -> np.ndarray:
        """1 for the entries that a twist or a wrench of this chain can have, and 0 for others.

        The compiler cannot see that an entry stays zero through a loop. Multiplying by this
        constant tells it so, and it then drops the work outside the plane of a planar chain.
        """
        return np.isin(np.arange(6), PLANAR).astype(float) if self.is_planar else np.ones(6)

    @property
    def extent(self) -> Scalar:
        """The length [m] by which its motions are judged."""
        return jnp.sum(self.segment_length) if self.size is None else self.size

    def total_mass(self) -> Scalar:
        parts = [part.inertia for part in (*self.runs, self.masses) if part is not None]
        return sum((part.mass.sum() for part in parts if part is not None), jnp.zeros(()))

    def split(self, vector: Float[Array, "dof ..."]) -> list[Float[Array, "count k ..."]]:
        """Sort a vector over q into an array (count, k) for each run. Absent slots get zeros."""
        padded = jnp.concatenate([vector, jnp.zeros((1, *vector.shape[1:]), vector.dtype)])
        return [padded[self._slots(run) % len(padded)] for run in self.runs]

    def join(self, parts: Sequence[Float[Array, "count k ..."]]) -> Float[Array, "dof ..."]:
        """Undoes `split`."""
        slots = np.concatenate([self._slots(run).ravel() for run in self.runs])
        flat = [part.reshape(part.shape[0] * part.shape[1], *part.shape[2:]) for part in parts]
        return jnp.concatenate(flat)[np.argsort(slots, kind="stable")[np.sum(slots == ABSENT) :]]

    def present(self) -> list[np.ndarray]:
        """For each run, whether each slot (count, k) holds a coordinate."""
        return [self._slots(run) != ABSENT for run in self.runs]

    def element_of_coordinate(self) -> Int[np.ndarray, " dof"]:
        """The element to which each coordinate belongs, counted through all the runs."""
        rows = [row for run in self.runs for row in run.coordinates]
        owners = {
            slot: element for element, row in enumerate(rows) for slot in row if slot != ABSENT
        }
        return np.array([owners[slot] for slot in range(len(owners))], int)

    def block_diagonal(
        self, blocks: Sequence[Float[Array, "count k k"]]
    ) -> Float[Array, "dof dof"]:
        """The matrix over q that has each element's block on its diagonal."""
        element = self.element_of_coordinate()
        sizes = [len(row) for run in self.runs for row in run.coordinates]
        rows = self.join(
            [jnp.pad(b, ((0, 0), (0, 0), (0, max(sizes) - b.shape[2]))) for b in blocks]
        )
        slot_of = {
            i: slot for run in self.runs for row in run.coordinates for slot, i in enumerate(row)
        }
        slots = [slot_of[i] for i in range(len(element))]
        return jnp.where(element[:, None] == element, rows[:, np.array(slots, int)], 0.0)

    def diagonal_blocks(self, matrix: Float[Array, "dof dof"]) -> list[Float[Array, "count k k"]]:
        """The part of a matrix that `block_diagonal` can hold."""
        padded = jnp.pad(matrix, (0, 1))
        slots = (self._slots(run) % len(padded) for run in self.runs)
        return [padded[own[:, :, None], own[:, None, :]] for own in slots]

    def walk(self, step: Callable, carry: PyTree, *inputs: Sequence) -> tuple[Any, list[Any]]:
        """Scan `step(carry, element, *inputs) -> (carry, output)` over the elements in order.

        It does not see branches. A carry that follows them needs `outward` or `inward`.
        `element` is a `Run` without its leading axis. Inputs and outputs are lists, by run.
        """
        outputs = []
        for xs in zip(self.runs, *inputs, strict=True):
            carry, output = self.scan(lambda c, x: step(c, *x), carry, xs)
            outputs.append(output)
        return carry, outputs

    def scan(self, step: Callable, carry: PyTree, xs: tuple, reverse: bool = False) -> tuple:
        """`lax.scan` over the elements of the run `xs[0]`."""
        count, k = self._slots(xs[0]).shape
        unroll = self.unrolls and count <= 4 and count * k <= 24
        return jax.lax.scan(step, carry, xs, count, reverse=reverse, unroll=unroll)

    def longest_limb(self) -> int:
        """The most elements that follow one another without a new branch."""
        longest = count = 0
        for run in self.runs:
            for mount in run.mounts or [FOLLOWS] * len(run.segments):
                count = count + 1 if mount == FOLLOWS else 1
                longest = max(longest, count)
        return longest

    def segment_indices(self) -> list[np.ndarray]:
        """The segment of each element, by run, as an input for `walk`."""
        return [np.array(run.segments, np.int32) for run in self.runs]

    def place(self, s: Scalar) -> tuple[Int[Array, ""], Scalar]:
        """The segment that holds arc length s, and the fraction X of it that lies before s."""
        if (shape := self.sliding) is not None:
            return jnp.zeros((), np.int32), shape.fraction(s)
        lengths = self.segment_length
        ends = jnp.cumsum(lengths)
        if self.clamps:
            s = jnp.where(s < 0, 0.0, jnp.where(s > ends[-1], ends[-1], s))
        segment = jnp.sum(s > ends[:-1], dtype=np.int32)
        length, start = lengths[segment], jnp.append(0.0, ends[:-1])[segment]
        return segment, jnp.where(length > 0, (s - start) / jnp.where(length > 0, length, 1.0), 0.0)

    def anchor(self, segments: range, along: tuple[Int[Array, ""], Scalar] | None) -> Anchor:
        """The anchor of a frame on the backbone that has these segments.

        `along` is a segment and a fraction of it. Without that, the frame is at the backbone's tip.
        """
        runs = [(i, run.segments) for i, run in enumerate(self.runs) if run.spans_segment]
        if along is None:
            index, own = next((i, own) for i, own in runs if segments[-1] in own)
            return Anchor((index,), own.index(segments[-1]))
        return Anchor(tuple(i for i, own in runs if any(x in segments for x in own)), 0, along)

    def section(self, segment: Int[Array, ""], X: Scalar) -> Places:
        """The one frame of the backbone at the fraction X of a segment."""
        anchor = self.anchor(range(len(self.segment_length)), (segment, X))
        return Places.of(self.runs, [anchor], Pose.shift(np.zeros((1, 3))))

    def sections(self, s: Float[Array, " place"]) -> Places:
        """The frames of the backbone at these arc lengths."""
        at, segments = jax.vmap(self.place)(s), range(len(self.segment_length))
        anchors = [self.anchor(segments, along) for along in zip(*at, strict=True)]
        return Places.of(self.runs, anchors, Pose.shift(np.zeros((len(s), 3))))

    @staticmethod
    def _slots(run: Run) -> Int[np.ndarray, "count k"]:
        """The index in q of each slot of each element, or `ABSENT`."""
        return np.array(run.coordinates, int).reshape(len(run.segments), len(run.coordinates[0]))
