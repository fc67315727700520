"""`soromox info`: what a robot comes to, and which of its numbers look like a wrong unit."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from soromox._base.printing import counted, with_unit
from soromox._command._mesh_check import NOTABLE, percent, remedy
from soromox.analysis import Equilibrium, static_equilibrium, vibration_modes
from soromox.analysis.statics.interface import (
    Reference,
    frequency_errors,
    rest_of,
    shape_error,
    vibrating,
)
from soromox.environment import Contact, Load
from soromox.mechanics.interface import Coordinates
from soromox.systems import SoftRobot
from soromox.systems.interface import (
    appearance_of,
    channel_names,
    full_name,
    starting_input,
    starting_state,
    tip_path,
    total_mass,
)
from soromox.systems.refinement.interface import has_mesh

__all__ = ["report", "suspect_units"]

_MODES = 4
# A frequency this near to that on the finer mesh is within 1 %, even once it is rounded.
_CONVERGED = 0.005
_LENGTHS = ("length", "radius", "radius_initial", "radius_final", "thickness", "half_extents")
# By how a field's name ends: the range of real robots, its unit, and the likely slip on each side.
_PLAUSIBLE = (
    (("modulus",), 1e3, 1.3e12, "Pa", "MPa or kPa", "a smaller unit"),
    (("density",), 10, 25e3, "kg/m³", "g/cm³", "a smaller unit"),
    (_LENGTHS, 1e-6, 5, "m", "a larger unit", "mm or cm"),
    (("intercept",), 0, 0.5, "m", "", "mm or cm"),
    ((".mass",), 0, 50, "kg", "", "g"),
    (("gravity",), 0, 30, "m/s²", "", "mm/s² or cm/s²"),
    (("rotation", "angles", "phi_max"), 0, 13, "rad", "", "degrees"),
)


def report(robot: SoftRobot, loads: tuple) -> Iterator[str]:
    """Line by line, since the later ones take some seconds to compile."""
    row = lambda label, text: f"{label:13}{text}"
    yield row("Robot", f"{type(robot).__name__}, {counted(robot.num_dofs, 'coordinate')}")
    yield from (row("Check", remark) for remark in suspect_units(robot, loads))
    yield row("Length", _shown(float(robot.length), "m"))
    yield row("Mass", _shown(1e3 * float(total_mass(robot)), "g"))
    for k, text in enumerate(_inputs(robot) or ["none"]):
        yield row("" if k else "Inputs", text)
    for k, load in enumerate(loads):
        yield row("" if k else "Surroundings", _summary(load))

    u = starting_input(robot)
    start = np.asarray(starting_state(robot, u).y)[: robot.num_dofs]
    if (sliding := appearance_of(robot).sliding) is not None:
        # At rest nothing is exposed. Rods that are fed straight out might pass through a wall.
        loads = tuple(load for load in loads if not isinstance(load, Contact))
        lengths = ", ".join(_shown(x, "m") for x in sliding.exposed(start))
        yield row("Exposed", f"{lengths} for the rows below, and touching nothing")
    rest = rest_of(robot, u, loads)
    if rest.converged and not rest.stable:  # Its energy has left that open.
        rest = static_equilibrium(robot, u, loads=loads)
    if not rest.converged:
        yield row("Sag", "no equilibrium: nothing holds it against gravity, or it is far too soft")
        return
    before, after = np.asarray(tip_path(robot, np.stack([start, rest.q])))
    remark = " and its resting input" if np.any(robot.rest_input()) else ""
    remark += ", in its surroundings" if loads else ""
    remark += "" if rest.stable else "; it is unstable"
    sag = _shown(float(np.linalg.norm(after - before)), "m")
    yield row("Sag", f"{sag} at the tip, under its own weight{remark}")
    exact = None
    if has_mesh(robot):
        exact = _on_finer_mesh(robot, rest, u, loads)
        yield row("Mesh error", _mesh_error(robot, rest, exact))
    yield from (row(*texts) for texts in _modes(robot, rest, exact, u, loads))


class _Exact(NamedTuple):
    """The robot on a much finer mesh, at rest."""

    robot: SoftRobot
    q: Coordinates


def _on_finer_mesh(
    robot: SoftRobot, rest: Equilibrium, u: np.ndarray, loads: tuple
) -> _Exact | None:
    try:
        reference = Reference.of(robot, loads)
    except ValueError:  # It would have too many coordinates.
        return None
    found = reference.equilibrium(rest, u, loads, throw=False)
    return _Exact(reference.robot, found.q) if found.converged else None


def _mesh_error(robot: SoftRobot, rest: Equilibrium, exact: _Exact | None) -> str:
    if exact is None:
        return "unknown: a finer mesh has no equilibrium, or is too large"
    error = float(shape_error(robot, rest.q, *exact)[0])
    advice = f"; {remedy(robot)}" if error > NOTABLE else ""
    return f"{percent(error)} of the largest displacement{advice}"


def _modes(
    robot: SoftRobot, rest: Equilibrium, exact: _Exact | None, u: np.ndarray, loads: tuple
) -> Iterator[tuple[str, str]]:
    """The labels and the texts of their rows. They end before the first that has not converged."""
    if has_mesh(robot) and exact is None:
        yield "Frequencies", "none is known to have converged"
        return
    modes = vibration_modes(robot, rest.q, u, loads=loads)
    if free := int(np.sum(np.asarray(modes.frequencies) == 0)):
        yield "Free", f"{counted(free, 'motion')} without any stiffness"
    shown, remark = vibrating(modes.frequencies, _MODES), ""
    if not len(shown):
        yield "Frequencies", "none: every coordinate is free, or held by a loop or a servo"
        return
    if exact is not None:
        finer = vibration_modes(*exact, u, loads=loads).frequencies
        errors = frequency_errors(modes.frequencies, finer, len(shown))
        shown = shown[np.logical_and.accumulate(errors <= _CONVERGED)]
        remark = "; the others need a finer mesh" if len(shown) < len(errors) else ""
    if not len(shown):
        yield "Frequencies", "none has converged on this mesh"
        return
    listed = lambda values: ", ".join(f"{x:.3g}" for x in np.asarray(values)[shown])
    yield "Frequencies", f"{listed(modes.frequencies)} Hz{remark}"
    yield "Damping", f"{listed(modes.damping_ratios)} of critical"


def suspect_units(robot: SoftRobot, loads: tuple = ()) -> Iterator[str]:
    for keys, leaf in (x for tree in (robot, *loads) for x in jax.tree.leaves_with_path(tree)):
        name, values = full_name(keys), np.abs(np.ravel(leaf))
        for endings, low, high, unit, if_low, if_high in _PLAUSIBLE:
            if not f".{name}".endswith(endings):
                continue
            for value in values[(values > high) | ((values < low) & (values > 0))][:1]:
                verdict, meant = ("large", if_high) if value > high else ("small", if_low)
                yield f"{name} = {value:.4g} {unit} is very {verdict}. Was it meant in {meant}?"
    radii, lengths = (np.asarray(getattr(robot.params, x, 0.0)) for x in ("radius", "length"))
    if radii.max() > lengths.sum() > 0:
        yield f"radius = {radii.max():.4g} m exceeds the robot's length. Was it meant in mm?"


def _summary(load: Load) -> str:
    if not isinstance(load, Contact):
        return type(load).__name__
    itself = "and itself" if load.self_contact else "but not itself"
    obstacles = counted(len(load.obstacles), "obstacle")
    return f"Contact with {obstacles} {itself}, friction {float(load.friction):g}"


def _inputs(robot: SoftRobot) -> list[str]:
    bounds = [
        x
        for a in robot.actuator_input_metadata
        for x in zip(a.lower_bounds.tolist(), a.upper_bounds.tolist(), strict=True)
    ]
    lines = []
    for k, (label, unit) in enumerate(zip(*channel_names(robot), strict=True)):
        ends = zip(("from", "to"), bounds[k] if bounds else (), strict=False)
        limits = "".join(f" {word} {end:g}" for word, end in ends if np.isfinite(end))
        lines.append(f"u_{k}: {with_unit(label, unit)}{limits}")
    return lines


def _shown(value: float, unit: str) -> str:
    """The value and its unit, with milli or kilo where that suits it."""
    factor, prefix = (1e3, "m") if value < 1 else (1e-3, "k") if value >= 1e3 else (1, "")
    return f"{value * factor:.4g} {prefix}{unit}"
