"""What a `Concentric` refuses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from soromox._base.checks import is_traced
from soromox._base.params import copy_with
from soromox.actuation import BondedFiber, IdentityActuator
from soromox.materials import Linear
from soromox.systems.description._cross_sections import CrossSectionGeometry
from soromox.systems.gvs import GVS
from soromox.systems.pcs import PCS, ISupport

__all__ = ["as_rods", "check_exposed", "check_values", "radii_of"]

_ROUNDING = 1e-6  # relative, so that sizes which are meant to be equal pass in single precision


def as_rods(rods: Any) -> tuple[PCS | GVS, ...]:
    """Checked, and without the actuator that a rod has by default, for its own coordinates."""
    if not isinstance(rods, Sequence) or not rods:
        raise TypeError(
            f"`rods` must be a list of at least one rod, innermost first; got {type(rods).__name__}"
            f"{' with none' if isinstance(rods, Sequence) else ''}."
        )
    for index, rod in enumerate(rods):
        _check_kind(f"`rods[{index}]`", rod)

    def without_default(rod: PCS | GVS) -> PCS | GVS:
        own = tuple(x for x in rod.actuators if not isinstance(x, IdentityActuator))
        return copy_with(rod, actuators=own, num_actuators=sum(x.num_channels for x in own))

    return tuple(map(without_default, rods))


def _check_kind(name: str, rod: Any) -> None:
    if isinstance(rod, ISupport):
        raise ValueError(f"{name} is not round: an ISupport has three chambers side by side.")
    if not isinstance(rod, PCS | GVS):
        raise TypeError(f"{name} must be a PCS or a round GVS; got {type(rod).__name__}.")
    for index, segment in enumerate(rod.structure.segments if isinstance(rod, GVS) else ()):
        shape = CrossSectionGeometry(segment.link.cross_section_geometry)
        if shape != CrossSectionGeometry.CIRCULAR:
            raise ValueError(
                f"{name} is not round: its segment {index} is {shape.name.lower()}. Only round "
                "rods can turn in one another."
            )
        if segment.joint.type != "fixed":
            raise ValueError(
                f"{name} has a {segment.joint.type} joint in segment {index}. A Concentric turns "
                "and feeds each rod itself, so all their joints must be fixed."
            )
    if rod.relaxation is not None or not isinstance(rod.material, Linear | None):
        raise ValueError(
            f"{name} has a nonlinear material or one that relaxes. The rods of a Concentric must "
            "be linear."
        )
    if any(isinstance(element, BondedFiber) for element in rod.passive_elements):
        raise ValueError(
            f"{name} has a BondedFiber. The rods of a Concentric do not stretch, so a fibre could "
            "not move their neutral axis. Give the rod the modulus of its composite section."
        )
    if any(payload.shape for payload in rod.masses):
        raise ValueError(f"{name} carries a payload with a `shape`, which cannot pass the port.")


def check_values(rods: Sequence[PCS | GVS]) -> None:
    """Refuse a rod that is stretched at rest, or does not fit into the next. Tracers pass."""
    for index, rod in enumerate(rods):
        variation = getattr(rod.params, "reference_variation", None)
        if not is_traced(rest := rod.params.reference_strain, variation):
            rest = np.asarray(rest).reshape(-1, 1, 6) + (
                0.0 if variation is None else np.asarray(variation)
            )
            if not np.allclose(rest[..., 3:], [1, 0, 0], rtol=0, atol=_ROUNDING):
                raise ValueError(
                    f"`rods[{index}]` is stretched or sheared at rest, which the rods of a "
                    "Concentric never are. Each `reference_strain` must end in [1, 0, 0]."
                )
    sizes = [radii_of(rod) for rod in rods]
    for index, (inner, outer) in enumerate(zip(sizes, sizes[1:], strict=False)):
        if inner is not None and outer is not None and inner[0] > outer[1] + _ROUNDING * inner[0]:
            room = f"has a bore of {2 * outer[1]:g} m" if outer[1] > 0 else "is solid"
            raise ValueError(
                f"`rods[{index}]` does not fit into `rods[{index + 1}]`: it is {2 * inner[0]:g} m "
                f"across, and that one {room}. List the rods innermost first, and give the outer "
                "ones a `wall_thickness`."
            )


def radii_of(rod: PCS | GVS) -> tuple[float, float] | None:
    """Its greatest outer radius and its least inner one. None if they are traced."""
    if isinstance(rod, PCS):
        radii, wall = [rod.params.radius], rod.params.wall_thickness
    else:
        link = rod.params.link
        radii, wall = [link.radius_initial, link.radius_final], link.wall_thickness
    if is_traced(radii, wall):
        return None
    outer = np.array(radii)
    inner = 0.0 if wall is None else (outer - np.asarray(wall)) * rod._hollow_segments()
    return outer.max(), np.min(inner)


def check_exposed(name: str, rods: Sequence[PCS | GVS], exposed: np.ndarray) -> None:
    """`exposed` has the rods along its last axis."""
    for index, rod in enumerate(rods):
        if is_traced(rod.segment_length):
            continue
        own, length = exposed[..., index], np.sum(np.asarray(rod.segment_length))
        wrong = own[(own < -_ROUNDING * length) | (own > (1 + _ROUNDING) * length)]
        if wrong.size:
            raise ValueError(
                f"In `{name}`, the exposed length of `rod_{index}` must be between 0 and its "
                f"length, {length:g} m; got {wrong[0]:g}."
            )
