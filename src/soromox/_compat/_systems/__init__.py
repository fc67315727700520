"""Upstream's constructors and methods of the robots. `_install` attaches them to our classes."""

# `soromox.systems` imports the modules of this package at its end, and they import from it.
# Loading it first keeps that order when one of them is asked for directly, as `pickle` does.
import soromox.systems  # noqa: F401

__all__: list[str] = []
