"""The keywords of the drawing calls, and the checks of what users pass to a renderer."""

import math
from collections.abc import Mapping
from typing import Any, TypedDict, get_args

import numpy as np
from jaxtyping import ArrayLike

from soromox._base import checks
from soromox.actuation import ActuatorKind
from soromox.rendering._colors import gradient
from soromox.rendering._config import (
    ActuatorStyleConfig,
    BackboneColorConfig,
    CameraConfig,
    RendererColorConfig,
)

__all__ = [
    "Options",
    "SequenceOptions",
    "check_camera",
    "check_colors",
    "check_keywords",
    "finite",
    "one_of",
    "positive",
    "whole",
]

_KINDS = (*get_args(ActuatorKind), "passive")


class Options(TypedDict, total=False):
    """The keywords of every drawing call."""

    base_offsets: ArrayLike | None
    color_config: RendererColorConfig | None
    camera_config: CameraConfig | None
    render_actuators: bool
    actuator_inputs: ArrayLike | None
    loads: Any
    static_spheres_positions: ArrayLike | None
    static_spheres_radii: ArrayLike | None
    static_spheres_colors: Any


class SequenceOptions(Options, total=False):
    """The keywords of every call that plays a sequence."""

    trace_tip: bool
    dynamic_spheres_positions: ArrayLike | None
    dynamic_spheres_radii: ArrayLike | None
    dynamic_spheres_colors: Any


def check_keywords(options: Any, accepted: Any) -> None:
    """Refuse options that the `TypedDict` `accepted` does not have."""
    if unknown := options.keys() - accepted.__optional_keys__:
        raise TypeError(
            f"Unexpected keyword `{min(unknown)}`. Beside those of its signature, this call "
            f"takes {', '.join(sorted(accepted.__optional_keys__))}."
        )


def finite(name: str, value: Any, shape: tuple | None = None) -> np.ndarray:
    array = np.array(checks.as_numbers(name, value), float)
    if shape is not None:
        checks.check_shape(name, array, shape)
    checks.check_finite(name, array)
    return array


def positive(name: str, value: Any) -> float:
    checks.check_positive(name, finite(name, value, ()))
    return float(value)


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    count = checks.as_count(name, value)
    checks.check_entries(name, count, count >= least, f"at least {least}")
    checks.check_entries(name, count, count <= most, f"at most {most}")
    return count


def one_of(name: str, value: Any, *choices: str) -> Any:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"`{name}` must be one of {list(choices)}; got {value!r}.")
    return value


def check_camera(camera: CameraConfig) -> None:
    checks.check_type("camera_config", camera, CameraConfig)
    for name in ("fov", "distance_factor"):
        positive(name, getattr(camera, name))
    for name in ("up", "position_offset", "position", "look_at"):
        if (vector := getattr(camera, name)) is not None or name in ("up", "position_offset"):
            finite(name, vector, (3,))


def check_colors(config: RendererColorConfig) -> None:
    """It also checks the settings that this picture will not use."""
    checks.check_type("color_config", config, RendererColorConfig)
    checks.check_type("color_config.backbone", config.backbone, BackboneColorConfig)
    checks.check_type("color_config.actuators", config.actuators, ActuatorStyleConfig)
    for name in ("robot_palette", "segment_palette", "point_palette"):
        if (palette := getattr(config.backbone, name)) is not None:
            gradient(name, palette, np.zeros(0))
    gradient("scalar_colormap", config.actuators.scalar_colormap, np.zeros(0))
    for name in ("kind_colors", "kind_radii"):
        checks.check_type(name, by_kind := getattr(config.actuators, name), Mapping)
        if unknown := [kind for kind in by_kind if kind not in _KINDS]:
            raise ValueError(f"`{name}` may have the keys {list(_KINDS)}; got {unknown}.")
