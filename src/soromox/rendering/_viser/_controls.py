"""The viewer's panel, and numbers in it that keep to their bounds."""

from typing import Any

import numpy as np

__all__ = ["NARROWEST_VIEW", "Bounded", "add_slider", "set_up_panel"]

_PANEL_WIDTH = 440  # pixels
NARROWEST_VIEW = (1280 - _PANEL_WIDTH) / 800  # width over height, beside the panel on a laptop

# Viser's own boxes clip a value of six digits, and its rows are too high for 24 sliders to fit.
_STYLE = """<style>
.mantine-Slider-root + .mantine-NumberInput-root { width: 4.6rem !important; flex-shrink: 0 }
.mantine-Slider-root + .mantine-NumberInput-root input {
  height: 1.3rem !important; min-height: 0 !important
}
.mantine-Flex-root > div:has(> p > label) { width: 11.5em !important }
div:has(> .mantine-Flex-root > div > .mantine-Flex-root > .mantine-Slider-root) {
  padding-bottom: 0.2em !important
}
</style>"""


def set_up_panel(gui: Any, allow_sharing: bool) -> None:
    """Beside the scene, so that it hides none of it."""
    gui.configure_theme(show_logo=False, show_share_button=allow_sharing)
    gui.main_panel.dock_right()
    gui.main_panel.set_width(_PANEL_WIDTH)
    gui.add_html(_STYLE)


class Bounded:
    """A slider or a number. The browser sends whatever is typed, also beyond the bounds."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        handle.on_update(self._correct)

    @property
    def value(self) -> float:
        return float(np.clip(np.nan_to_num(self.handle.value), self.handle.min, self.handle.max))

    @value.setter
    def value(self, value: float) -> None:
        self.handle.value = float(np.clip(value, self.handle.min, self.handle.max))

    async def _correct(self, _: Any) -> None:
        typed, bounded = self.handle.value, self.value
        # What falls short of a bound may be the first digits of a number that reaches it.
        if not (0 <= typed <= bounded or bounded <= typed <= 0):
            self.handle.value = bounded


def add_slider(gui: Any, label: str, low: float, high: float, value: float) -> Bounded:
    """Its step is a power of ten, to reach round numbers. Two more digits can be typed."""
    exponent = int(np.floor(np.log10((high - low) / 100)))
    handle = gui.add_slider(label, low, high, 10.0**exponent, value, marks=())
    handle.precision = max(2 - exponent, 0)
    return Bounded(handle)
