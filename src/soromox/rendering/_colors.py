"""From names, palettes and settings to arrays of RGBA."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from soromox._base.checks import as_numbers
from soromox.rendering._config import BackboneColorConfig, Palette

__all__ = ["list_builtin_palettes"]

Colors = Float[np.ndarray, "*stack 4"]

# Colours that readers with colour blindness can tell apart, by Okabe and Ito, and by Paul Tol.
_SETS = {
    "soromox:okabe-ito": "#0072b2 #e69f00 #009e73 #cc79a7 #56b4e9 #d55e00 #f0e442 #000000",
    "soromox:tol-bright": "#4477aa #ee6677 #228833 #ccbb44 #66ccee #aa3377 #bbbbbb",
    "soromox:tol-muted": "#332288 #88ccee #44aa99 #117733 #999933 #ddcc77 #cc6677 #882255 #aa4499",
}
_GRADIENTS = {
    "soromox:ember": "#5c1a1b #c8401e #f28e2b #fbd87f",
    "soromox:glacier": "#1d4e89 #3f8fc5 #86cbe3 #d8f1f7",
    "soromox:slate": "#2e3640 #66727f #c3cad2",
}


def list_builtin_palettes() -> list[str]:
    """The names of the palettes on offer beside Matplotlib's colormaps."""
    return [*_SETS, *_GRADIENTS]


def rgba(name: str, value: Any, shape: tuple[int, ...] | None = ()) -> Colors:
    """An array of that `shape` of colours, or with `None` a list of any length."""
    from matplotlib.colors import to_rgba

    def convert(item: Any, depth: int) -> Any:
        if depth:
            return [convert(entry, depth - 1) for entry in item]
        color: Any = item if isinstance(item, str) else tuple(map(float, as_numbers(name, item)))
        return to_rgba(color)

    try:
        colors = np.array(convert(value, 1 if shape is None else len(shape)))
        if np.isfinite(colors).all() and (
            len(colors) if shape is None else colors.shape[:-1] == shape
        ):
            return colors
    except (TypeError, ValueError):
        pass
    count = "a list of colours" if shape is None else " by ".join(map(str, shape)) + " colours"
    raise ValueError(
        f"`{name}` must be {'a colour' if shape == () else count} (a name, or RGB or RGBA from 0 "
        f"to 1); got {value!r:.80}."
    )


def gradient(name: str, palette: Palette, fractions: Float[np.ndarray, "..."]) -> Colors:
    """The colours at these fractions of the way through a palette."""
    stops = _stops(name, palette)[0]
    along = np.linspace(0, 1, len(stops))
    return np.stack([np.interp(fractions, along, channel) for channel in stops.T], axis=-1)


def distinct(name: str, palette: Palette, count: int) -> Colors:
    """`count` colours: a set's in turn, or those of equal shares of a gradient."""
    stops, is_set = _stops(name, palette)
    if is_set:
        return stops[np.arange(count) % len(stops)]
    return gradient(name, palette, (np.arange(count) + 0.5) / max(count, 2))


def backbone_colors(
    config: BackboneColorConfig,
    sizes: tuple[int, int, int],
    segment: Int[np.ndarray, " station"],
    point: Int[np.ndarray, " station"],
    are_rods: bool = False,
) -> Float[np.ndarray, "robot station 4"]:
    """The colour of each station, given its segment and its nearest point.

    If the segments `are_rods` of their own, they differ as robots do. The default gradient would
    leave the middle one of three thin rods white.
    """
    N, S, P = sizes
    robot = np.arange(N)[:, None]
    listed: dict[str, Any] = {
        "robot_point_colors": ((N, P), (robot, point)),
        "point_colors": ((P,), point),
        "robot_segment_colors": ((N, S), (robot, segment)),
        "segment_colors": ((S,), segment),
        "robot_colors": ((N,), robot),
    }
    given = [
        rgba(name, value, shape)[index]
        for name, (shape, index) in listed.items()
        if (value := getattr(config, name)) is not None
    ]
    segments = config.segment_palette
    is_default = isinstance(segments, str) and segments == BackboneColorConfig.segment_palette
    if given:
        colors = given[0]
    elif config.point_palette is not None:
        colors = gradient("point_palette", config.point_palette, point / (P - 1))
    elif segments is None or (is_default and N > 1):
        colors = distinct("robot_palette", config.robot_palette, N)[robot]
    elif is_default and are_rods:
        colors = distinct("robot_palette", config.robot_palette, S)[segment]
    else:
        colors = distinct("segment_palette", segments, S)[segment]
    return np.broadcast_to(colors, (N, len(segment), 4))


def _stops(name: str, palette: Palette) -> tuple[Colors, bool]:
    """A palette's colours, and whether they are a set rather than a gradient."""
    from matplotlib import colormaps

    if not isinstance(palette, str):
        return rgba(name, palette, None), True
    if palette in _SETS | _GRADIENTS:
        return rgba(name, (_SETS | _GRADIENTS)[palette].split(), None), palette in _SETS
    if palette not in colormaps:
        raise ValueError(
            f"`{name}` must be the name of a Matplotlib colormap, a list of colours or one of "
            f"{list_builtin_palettes()}; got {palette!r}."
        )
    colormap = colormaps[palette]
    return colormap(np.arange(colormap.N)), colormap.N <= 20
