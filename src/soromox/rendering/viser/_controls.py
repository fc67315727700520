"""Numbers in the viewer's panel that keep to their bounds."""

import html
from collections.abc import Callable
from typing import Any

import numpy as np

__all__ = ["Bounded", "add_slider", "after_typing"]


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


def after_typing(gui: Any, box: Any, callback: Callable) -> None:
    """Call back when the user presses Enter in a number's box, or leaves it.

    Viser has no such event, so `page.js` submits this unseen form in its place.
    """
    with gui.add_form(None) as form:
        gui.add_html(f'<span data-typed-in="{html.escape(box.label)}"></span>')
    form.on_submit(callback)
