"""SoRoMoX's viewers of I-SUPPORT and the UMArm, as fronts to `ViserRenderer`."""

import dataclasses
from typing import Any, final

import jax
import numpy as np
from jaxtyping import Float

from soromox._base.checks import check_type
from soromox.rendering._arguments import finite, one_of
from soromox.rendering._colors import gradient, rgba
from soromox.rendering._config import Color, Palette
from soromox.rendering._looks import without_looks
from soromox.rendering._stage import Stage
from soromox.rendering.viser._renderer import ViserRenderer
from soromox.systems import ISupport, McKibbenActuatedUMArm

__all__ = ["ISupportViserRenderer", "ISupportVisualConfig", "UMArmViserRenderer"]

_ISUPPORT_LOOKS = (
    "bellows_amplitude",
    "bellows_pitch",
    "chamber_aspect_ratio",
    "chamber_sections",
    "interface_color",
    "pressure_label_offset",
    "samples_per_fold",
    "spacer_color",
    "spacer_opacity",
    "spacer_thickness",
    "spacers_per_segment",
)
_UMARM_LOOKS = (
    "actuator_disk_thickness",
    "actuator_radius",
    "end_effector_radius",
    "end_effector_sphere_radius",
    "linkage_radius",
    "rod_core_radius_scale",
    "ujoint_disk_thickness",
)
_COLOR_MODES = ("uniform", "pressure", "force")


@final
class ISupportVisualConfig:
    """The colours of I-SUPPORT's chambers.

    Args:
        chamber_color: Their colour where no pressures are given.
        pressure_colormap: Their colours from the lowest pressure to the highest.
        pressure_range: Those two pressures [Pa].
        pressure_colormap_start: The fraction of the colormap to skip, since it may start white.
    """

    def __init__(
        self,
        *,
        chamber_color: Color = (0.94, 0.91, 0.72),
        pressure_colormap: Palette = "Blues",
        pressure_range: tuple[float, float] = (0.0, 3e5),
        pressure_colormap_start: float = 0.15,
        **looks: Any,
    ) -> None:
        if unknown := without_looks(looks, _ISUPPORT_LOOKS):
            raise TypeError(f"`ISupportVisualConfig` has no setting `{min(unknown)}`.")
        low, high = finite("pressure_range", pressure_range, (2,)).tolist()
        if low >= high:
            raise ValueError(
                f"`pressure_range` must be (low, high) with low < high; got {(low, high)}."
            )
        start = float(finite("pressure_colormap_start", pressure_colormap_start, ()))
        if not 0 <= start < 1:
            raise ValueError(f"`pressure_colormap_start` must be in [0, 1); got {start}.")
        self.chamber_color, self.pressure_colormap = chamber_color, pressure_colormap
        self.pressure_range, self.pressure_colormap_start = (low, high), start


@final
class ISupportViserRenderer(ViserRenderer):
    """A `ViserRenderer` whose drawing calls take `pressures` [Pa], which colour the chambers."""

    def __init__(
        self,
        robot: ISupport,
        *args: Any,
        visual_config: ISupportVisualConfig | None = None,
        **keywords: Any,
    ) -> None:
        check_type("robot", robot, ISupport)
        self.visual_config = ISupportVisualConfig() if visual_config is None else visual_config
        check_type("visual_config", self.visual_config, ISupportVisualConfig)
        super().__init__(robot, *args, **keywords)

    def _stage(self, ts: np.ndarray, q: np.ndarray, options: Any, accepted: Any) -> Stage:
        stage = super()._stage(ts, q, _with_pressures_as_inputs(options), accepted)
        config = self.visual_config
        fractions = np.linspace(config.pressure_colormap_start, 1, 32)
        palette = gradient("pressure_colormap", config.pressure_colormap, fractions)
        stage.style = dataclasses.replace(stage.style, scalar_colormap=palette)
        chamber = rgba("chamber_color", config.chamber_color)
        for paint in stage.paints:
            for kind, (color, radius) in paint.kinds.items():
                if color is None and kind != "passive":
                    paint.kinds[kind] = chamber, radius
        if stage.ranges is not None:
            stage.ranges[0], stage.ranges[1] = config.pressure_range
        return stage


@final
class UMArmViserRenderer(ViserRenderer):
    """A `ViserRenderer` whose drawing calls take `pressures` [Pa] and an `actuator_color_mode`.

    That mode colours the muscles alike (`"uniform"`), by their `"pressure"`, or by the size of
    their axial `"force"`.
    """

    def __init__(
        self,
        robot: McKibbenActuatedUMArm,
        *args: Any,
        actuator_color_mode: str = "uniform",
        **keywords: Any,
    ) -> None:
        check_type("robot", robot, McKibbenActuatedUMArm)
        self.actuator_color_mode = one_of("actuator_color_mode", actuator_color_mode, *_COLOR_MODES)
        super().__init__(robot, *args, **without_looks(keywords, _UMARM_LOOKS))

    def _stage(self, ts: np.ndarray, q: np.ndarray, options: Any, accepted: Any) -> Stage:
        options = _with_pressures_as_inputs(options)
        mode = options.pop("actuator_color_mode", None) or self.actuator_color_mode
        if one_of("actuator_color_mode", mode, *_COLOR_MODES) == "uniform":
            options.pop("actuator_inputs", None)
        stage = super()._stage(ts, q, options, accepted)
        if mode == "force" and stage.u is not None:
            stage.u = self._forces(stage.q, stage.u)
            stage.color_by(stage.u)
            stage.has_color_bars = False  # They would be labelled as pressures.
        return stage

    def _forces(
        self, q: Float[np.ndarray, "N T n"], pressures: Float[np.ndarray, "N T m"]
    ) -> Float[np.ndarray, "N T m"]:
        muscles: Any = self.robot.actuators[0]
        return np.abs(jax.jit(jax.vmap(jax.vmap(muscles.axial_forces)))(q, pressures))


def _with_pressures_as_inputs(options: dict[str, Any]) -> dict[str, Any]:
    """A copy of a drawing call's keywords, with `pressures` under our name for them."""
    options = dict(options)
    if (pressures := options.pop("pressures", None)) is not None:
        if options.get("actuator_inputs") is not None:
            raise TypeError("`pressures` is another name for `actuator_inputs`; got both.")
        options["actuator_inputs"] = pressures
    return options
