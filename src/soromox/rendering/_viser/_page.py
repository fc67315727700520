"""What the viewer's page shows besides the scene and the controls."""

import contextlib
import html
from collections.abc import Iterable, Iterator
from importlib import resources
from typing import Any

__all__ = ["NARROWEST_VIEW", "Page"]

_PANEL_WIDTH = 440  # pixels
NARROWEST_VIEW = (1280 - _PANEL_WIDTH) / 800  # width over height, beside the panel on a laptop


class Page:
    """A panel beside the scene, so that it hides none of it, with notices at its top."""

    def __init__(self, server: Any, allow_sharing: bool) -> None:
        from viser._messages import RunJavascriptMessage

        server._websock_server.queue_message(RunJavascriptMessage(_text_of("page.js")))
        gui = server.gui
        gui.configure_theme(show_logo=False, show_share_button=allow_sharing)
        gui.main_panel.dock_right()
        gui.main_panel.set_width(_PANEL_WIDTH)
        gui.add_html(f"<style>{_text_of('page.css')}</style>")
        self._problems = gui.add_html("")
        self._status = gui.add_html("")
        self._scale = gui.add_html("")
        self._compiling: list[str] = []  # A simulation may compile while its successor does.

    def show_problems(self, errors: Iterable[str], warnings: Iterable[str]) -> None:
        notices = [_notice("error", "alert", f"Error: {text}") for text in errors]
        notices += [_notice("warning", "alert", f"Warning: {text}") for text in warnings]
        self._problems.content = "".join(notices)

    def label_grid(self, cell: float) -> None:
        """`cell` is the side of a square [m]."""
        side = f"{cell:g} m" if cell >= 1 else f"{1e3 * cell:g} mm"
        self._scale.content = f'<div class="soromox-scale">A square of the grid is {side}.</div>'

    @contextlib.contextmanager
    def compiling(self, what: str) -> Iterator[None]:
        """Say so for as long as it lasts."""
        notice = _notice("compiling", "status", f"Compiling {what}. This can take up to a minute.")
        try:
            self._compiling.append(notice)
            self._status.content = "".join(self._compiling)
            yield
        finally:
            self._compiling.remove(notice)
            self._status.content = "".join(self._compiling)


def _notice(kind: str, role: str, text: str) -> str:
    return f'<div class="soromox-notice soromox-{kind}" role="{role}">{html.escape(text)}</div>'


def _text_of(name: str) -> str:
    return (resources.files(__package__) / name).read_text(encoding="utf-8")
