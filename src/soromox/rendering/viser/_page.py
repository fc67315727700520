"""What the viewer's page shows besides the scene and the controls."""

import contextlib
import html
from collections.abc import Callable, Iterable, Iterator
from importlib import resources
from typing import Any

__all__ = ["NARROWEST_VIEW", "Page", "watch"]

_PANEL_WIDTH, _SLIM_PANEL_WIDTH = 440, 290  # pixels
_CRAMPED_VIEW = 0.6  # width over height, below which the panel becomes slim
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
        self._slim: set[int] = set()  # the pages whose panel has been made slim
        watch(server, self._make_room)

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

    def _make_room(self, client: Any) -> None:
        """Only once, so that its user can widen the panel again."""
        camera = client.camera
        is_cramped = camera.image_width < _CRAMPED_VIEW * camera.image_height
        if is_cramped and client.client_id not in self._slim:
            self._slim.add(client.client_id)
            client.gui.main_panel.set_width(_SLIM_PANEL_WIDTH)


def watch(server: Any, react: Callable[[Any], None]) -> None:
    """Call `react` with a page whenever that reports its camera, as it does when it is resized."""

    async def on_report(camera: Any) -> None:
        react(camera.client)

    async def on_arrival(client: Any) -> None:
        client.camera.on_update(on_report)

    server.on_client_connect(on_arrival)


def _notice(kind: str, role: str, text: str) -> str:
    return f'<div class="soromox-notice soromox-{kind}" role="{role}">{html.escape(text)}</div>'


def _text_of(name: str) -> str:
    return (resources.files(__package__) / name).read_text(encoding="utf-8")
