"""Whether there is a screen to show things on. A call that finds none warns and returns."""

import os
import sys

from soromox._base.warning import warn_user

__all__ = ["can_open_browser", "can_show_figures"]


def can_open_browser() -> bool:
    """Editors that work on a remote machine set `BROWSER`, to open pages on the local one."""
    has_desktop = sys.platform in ("darwin", "win32")
    return has_desktop or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


def can_show_figures() -> bool:
    """Whether Matplotlib has a window or a notebook to draw in. If not, this warns."""
    import matplotlib
    from matplotlib.backends import BackendFilter, backend_registry

    backend = matplotlib.get_backend().lower()
    if backend not in backend_registry.list_builtin(BackendFilter.NON_INTERACTIVE):
        return True
    warn_user(
        f"Nothing is shown, because Matplotlib has no display; its backend is {backend!r}. To get "
        "pictures without one, use `render_frame`, or `render_sequence` with a `record_path`."
    )
    return False
