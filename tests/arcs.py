"""A planar arm of circular arcs, whose statics has a closed form that needs none of our code."""

from functools import cache

import numpy as np
from robots import rod_a

from soromox.systems import PlanarPCSStructure

SEGMENTS, RADIUS = 3, 0.01
SPAN = 0.2 / SEGMENTS
STIFFNESS = 1e6 * np.pi * RADIUS**4 / 4 * SPAN  # an input over the curvature that it gives


@cache
def arm():
    """Weightless. Each input is the generalized force on the curvature of one segment."""
    bending = PlanarPCSStructure(strain_selector=[True, False, False] * SEGMENTS)
    return rod_a(SEGMENTS, planar=True, structure=bending)


def backbone(curvatures, points=400):
    """As complex numbers x + iy, with so many on each segment."""
    s, start, angle, pieces = np.linspace(0, SPAN, points), 0, 0, []
    for k in curvatures:
        pieces.append(start + s * np.sinc(k * s / 2 / np.pi) * np.exp(1j * (angle + k * s / 2)))
        start, angle = pieces[-1][-1], angle + k * SPAN
    return np.concatenate(pieces)


def tip(curvatures):
    end = backbone(curvatures, 2)[-1]
    return np.array([end.real, end.imag])


def gap(curvatures, center, radius, points=400):
    """Between the surfaces of the arm and of a ball."""
    return np.abs(backbone(curvatures, points) - complex(*center)).min() - radius - RADIUS
