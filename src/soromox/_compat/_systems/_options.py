"""The keywords that all constructors of upstream 0.5 share."""

from typing import Any

from soromox import _checks

__all__ = ["constructor_keywords"]


def constructor_keywords(
    *, floating_base: bool = False, backend: str = "auto", **others: Any
) -> tuple[dict[str, Any], bool]:
    """The keywords that are left for our own constructor, and whether the base is to float."""
    if backend not in ("auto", "jax"):
        raise ValueError(
            f'`backend` must be "auto" or "jax", which are the same here; got {backend!r}. '
            "Leave it out."
        )
    return others, _checks.as_switch("floating_base", floating_base)
