"""SoRoMoX's keywords for details of a picture that our renderers draw in their own way."""

from collections.abc import Collection
from typing import Any

from soromox._base.warning import warn_user

__all__ = ["without_looks"]


def without_looks(keywords: dict[str, Any], looks: Collection[str]) -> dict[str, Any]:
    """The keywords that are not among `looks`. A warning names those that are."""
    if ignored := [f"`{name}`" for name in keywords if name in looks]:
        warn_user(
            f"Ignoring {', '.join(ignored)}: this renderer has no such setting, and draws the "
            "robot in its own style."
        )
    return {name: value for name, value in keywords.items() if name not in looks}
