"""Playing a motion in the viewer, with plots whose cursors follow it."""

import time
from typing import Any

import numpy as np

from soromox.rendering._stage import Stage
from soromox.rendering.viser._activities import Activity
from soromox.rendering.viser._controls import Bounded, after_typing
from soromox.rendering.viser._plots import PLOTLY_CONFIG, Plot
from soromox.rendering.viser._scene import Nodes

__all__ = ["Playback"]

_SLOWEST, _FASTEST = 0.001, 1000.0  # speeds
# Moving a cursor sends the whole plot again, so that is done only so often.
_CURSOR_PERIOD = 0.1  # [s]
_PLOTTED_PER_SECOND = 1e5  # numbers


class Playback(Activity):
    """Shows the frames of a stage at the pace of its times, under the viewer's controls."""

    def __init__(
        self,
        stage: Stage,
        nodes: Nodes,
        plots: list[Plot],
        speed: float,
        autoplay: bool,
        loop: bool,
    ) -> None:
        super().__init__(1 / 60)
        gui, ts, self.stage, self.nodes = nodes.server.gui, stage.ts, stage, nodes
        start, end = float(ts[0]), float(ts[-1])
        self.t, self.wanted, self.shown = (
            start,
            0,
            0,
        )  # a time, its sample, and the one in the scene
        self._midpoints = (ts[:-1] + ts[1:]) / 2
        self.playing = gui.add_checkbox("Play", bool(autoplay))
        self.loop = gui.add_checkbox("Loop", bool(loop))
        self.sample = Bounded(gui.add_slider("Sample", 0, max(len(ts) - 1, 1), 1, 0, marks=()))
        speeds = dict(min=min(_SLOWEST, speed), max=max(_FASTEST, speed))
        self.speed = Bounded(gui.add_number("Speed", speed, step=0.25, **speeds))
        time_step = min(1e-3, 10 ** np.floor(np.log10((end - start) / len(ts) or 1)))
        self.clock = Bounded(gui.add_number("Time [s]", start, min=start, max=end, step=time_step))
        self.clock.handle.precision = round(-np.log10(time_step))
        self._is_typed = False  # whether the clock holds the user's text, which must stay as it is

        self._plots, self._cursor, self._cursor_moved = [], start, 0.0
        for plot in plots:
            with gui.add_folder(plot.title):
                handle = gui.add_plotly(plot.figure, config=PLOTLY_CONFIG, aspect=plot.aspect)
            if plot.has_cursor:
                self._plots.append(handle)
        plotted = sum(len(handle.figure.data) for handle in self._plots) * len(ts)
        self._cursor_period = max(_CURSOR_PERIOD, plotted / _PLOTTED_PER_SECOND)

        self.sample.handle.on_update(self._seek_sample)
        self.clock.handle.on_update(self._seek_time)
        after_typing(gui, self.clock.handle, self._end_typing)
        self.playing.on_update(self._start_playing)

    # The controls also send an event when `_tick` moves them. Such an event has no client.

    async def _seek_sample(self, event: Any) -> None:
        if event.client is not None:
            self.wanted = min(int(self.sample.value), len(self.stage.ts) - 1)
            self.t, self._is_typed = self.stage.ts[self.wanted], False

    async def _seek_time(self, event: Any) -> None:
        if event.client is not None:
            self.playing.value, self._is_typed = False, True
            self._go_to(self.clock.value)

    async def _end_typing(self, _: Any) -> None:
        self._is_typed = False
        self._show_time()

    async def _start_playing(self, _: Any) -> None:
        if self.playing.value:
            self._is_typed = False
            if self.t >= self.stage.ts[-1]:
                self._go_to(self.stage.ts[0])

    def _go_to(self, t: float) -> None:
        """To the nearest sample."""
        self.t, self.wanted = t, int(np.searchsorted(self._midpoints, t, side="right"))

    def _show_time(self) -> None:
        self.clock.value = round(self.stage.ts[self.wanted], self.clock.handle.precision)

    def _tick(self, elapsed: float) -> None:
        ts = self.stage.ts
        if self.playing.value and self.t < ts[-1]:
            self._go_to(min(self.t + elapsed * self.speed.value, ts[-1]))
            if self.t == ts[-1] and not self.loop.value:
                self.playing.value = False
        elif self.playing.value and self.loop.value:
            self._go_to(ts[0])
        if (k := self.wanted) != self.shown:
            self.nodes.show(self.stage.frame(k))
            self.shown, self.sample.value = k, k
            if not self._is_typed:
                self._show_time()
        if self._cursor != ts[k] and time.monotonic() > self._cursor_moved + self._cursor_period:
            for handle in self._plots:
                handle.figure = handle.figure.update_shapes(x0=ts[k], x1=ts[k])
            self._cursor, self._cursor_moved = ts[k], time.monotonic()
