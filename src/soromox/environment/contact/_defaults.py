"""The numbers of the law of contact that follow from the scene, unless the user gives them."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from soromox.environment._anatomy import Body
from soromox.environment.contact._scene import NONE, Scene
from soromox.environment.contact._strands import STRANDS
from soromox.environment.contact._surface import Surface
from soromox.mechanics.interface import ContactLaw, Scalar, Sweep, diagonals, norm
from soromox.native.interface import take

__all__ = ["GivenLaw"]

_DESIGN_DEPTH = 0.02  # the depth over the radius, under the force of `_stiffness`
# The next three hold for a scene of this size [m] under this gravity [m/s²]. Gravity alone makes
# the speeds of another scene larger by √(g L), and its times by √(L / g).
_SIZE, _GRAVITY = 0.2, 9.81
_DAMPING = 300.0  # [s/m]. A resting body sinks in by microns; with much less, it would chatter.
# [s]. A dent takes about the time c δ to recover. The extra damping of shallow touches fades with
# depth, so as to add no more than this. Otherwise a body that starts inside another would hardly
# get out.
_MOST_DELAY = 0.01
# [m/s]. A smaller scene gets less in proportion, so that nothing creeps by over 0.5 % of its size
# in a second.
_CREEP_SPEED = 1e-3
_STICKING = 1e-4  # of the default creep speed. It stands for a creep speed of 0.
_DAMPING_RATIO = 2.0  # of the quickest rocking
# Of the scene's size. What sticks slips by about so much in each increment of a slow sequence.
_MICROSLIP = 1e-9


class GivenLaw(NamedTuple):
    """As a `ContactLaw`, with None for each default."""

    stiffness: Scalar | None
    damping: Scalar | None
    friction: Scalar
    creep_speed: Scalar | None

    def completed(self, scene: Scene, at_rest: Sweep) -> ContactLaw:
        size, gravity = _size(scene), jnp.maximum(norm(scene.chain.gravity), _GRAVITY)
        stiffness = (
            _stiffness(scene, at_rest, gravity) if self.stiffness is None else self.stiffness
        )
        creep_speed = _CREEP_SPEED * jnp.minimum(size / _SIZE, 1.0)
        if self.creep_speed is not None:
            creep_speed = jnp.where(self.creep_speed > 0, self.creep_speed, _STICKING * creep_speed)
        if self.damping is not None:
            return ContactLaw(stiffness, self.damping, self.friction, creep_speed)
        damping, shallow = _DAMPING * jnp.sqrt(_SIZE * _GRAVITY / (size * gravity)), None
        if (frequency := _rocking_frequency(scene, stiffness)) is not None:
            # Under its own weight, a thing that rocks at ω has the damping ratio c g / 2ω.
            extra = jnp.maximum(2 * _DAMPING_RATIO * frequency / gravity - damping, 0.0)
            delay = _MOST_DELAY * jnp.sqrt(size * _GRAVITY / (_SIZE * gravity))
            shallow = extra, delay / jnp.maximum(extra, damping)
        return ContactLaw(stiffness, damping, self.friction, creep_speed, shallow)

    def in_increment(self, scene: Scene, at_rest: Sweep, duration: Scalar) -> ContactLaw:
        """The law of a slow move that takes the `duration`. No rate has a part in it."""
        law = self._replace(damping=jnp.zeros(())).completed(scene, at_rest)
        return law._replace(creep_speed=_MICROSLIP * _size(scene) / duration)


def _size(scene: Scene) -> Scalar:
    """The reach of its backbones, or the diagonal of a rigid shape if that is longer."""
    sizes = [scene.chain.extent] if scene.surface else []
    for outline in (x.shape._outline() for x in scene.solids if x.body != NONE):
        sizes.append(norm(jnp.ptp(outline.position, axis=(0, 1))) + 2 * outline.radius.max())
    return jnp.stack(sizes).max()


def _stiffness(scene: Scene, at_rest: Sweep, gravity: Scalar) -> Scalar:
    """The k [N/m²] at which a point contact stays shallow under a typical force.

    That force is 50 EI/L² of the stiffest segment plus three times the weight. It dents the
    thinnest part by `_DESIGN_DEPTH` of its radius.
    """
    chain, sizes = scene.chain, [x.shape._thickness() for x in scene.solids if x.body != NONE]
    force = 3 * chain.total_mass() * gravity
    if scene.surface:
        force += 50 * _bending_stiffness(scene.surface, at_rest) / chain.extent**2
        thickness = scene.surface.thicknesses()
        sizes.append(jnp.where(thickness > 0, thickness, chain.extent).min())
    # A point that is δ deep in a rod of radius r meets the force k · 4/3 · δ √(2 r δ).
    depth = _DESIGN_DEPTH * jnp.stack(sizes).min()
    return force / (4 / 3 * math.sqrt(2 / _DESIGN_DEPTH) * depth**2)


def _bending_stiffness(surface: Surface, at_rest: Sweep) -> Scalar:
    """EI [N·m²] of the stiffest segment, about its weakest axis."""
    chain, turns = surface.chain, []
    springs = chain.split(diagonals(chain)[0])
    for index in surface.runs:  # A unit moment turns the element's end by L / EI.
        K, jacobian = springs[index], at_rest.elements[index].jacobian
        compliance = jnp.where(K > 0, 1 / jnp.where(K > 0, K, 1.0), 0.0)
        turns.append(jnp.matvec(jacobian[:, :3] ** 2, compliance).max(axis=1))
    turn, lengths = jnp.concatenate(turns), take(chain.segment_length, surface.segments)
    return jnp.where(turn > 0, lengths / jnp.where(turn > 0, turn, 1.0), 0.0).max()


def _rocking_frequency(scene: Scene, stiffness: Scalar) -> Scalar | None:
    """The highest ω [rad/s] of the rigid bodies and the flat segments; None if nothing can rock.

    A thing of the mass m that rests on cells of the length L vibrates at about ω = √(k L / m). If
    it has a broad footing, friction couples its bouncing to its tilting, and sliding feeds that
    vibration. A ball or a round rod has no such footing.
    """
    found = [_of_body(body) for body in scene.anatomy.bodies if _can_rock(scene, body)]
    if scene.surface:
        found += _of_flat_segments(scene.surface)
    if not found:
        return None
    lengths, masses = jnp.concatenate(found).T
    # What has no mass of its own moves with something else.
    length_per_mass = lengths / jnp.where(masses > 0, masses, np.inf)
    return jnp.sqrt(jnp.maximum(stiffness * length_per_mass.max(), 1.0))


def _can_rock(scene: Scene, body: Body) -> bool:
    is_ball = sum(shape._num_cells for shape in body.shapes) == 1
    return scene.anatomy.can_move[body.part] and not is_ball


def _of_body(body: Body) -> Float[Array, "1 2"]:
    """The length of its cells, and its mass."""
    length = sum(shape._outline().length.sum() for shape in body.shapes)
    return jnp.stack([length, body.mass])[None]


def _of_flat_segments(surface: Surface) -> list[Float[Array, "segment 2"]]:
    """The same for each segment that is not round, in a stack for each run that has any."""
    found, strands = [], np.array([STRANDS[kind] for kind in surface.skin.kinds])
    for run in (surface.chain.runs[index] for index in surface.runs):
        counts = strands[list(run.segments)]
        if run.inertia is not None and (flat := np.flatnonzero(counts > 1)).size:
            lengths = counts * take(surface.chain.segment_length, run.segments)
            found.append(take(jnp.column_stack([lengths, run.inertia.mass.sum(axis=1)]), flat))
    return found
