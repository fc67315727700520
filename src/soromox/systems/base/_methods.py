"""The boundary between users' arguments and a robot's kernels."""

import functools
import inspect
import math
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar

import equinox as eqx
import numpy as np
from jax.core import Tracer

from soromox._base.checks import as_argument, check_finite, check_shape, is_traced
from soromox._base.params import assemble
from soromox.mechanics.interface import Site, as_sites, body_of
from soromox.native.interface import Packed, fuse_ours

__all__ = ["bind_methods", "checked", "numerical", "packing_constants"]

Method = TypeVar("Method", bound=Callable)

# An argument's name, the attribute of the robot that gives its length, and what it holds.
_VECTORS = {
    "q": ("num_dofs", "one entry per coordinate"),
    "qd": ("num_dofs", "one entry per coordinate"),
    "tau_ext": ("num_dofs", "one entry per coordinate"),
    "u": ("num_actuators", "one entry per actuator channel"),
    "phi": ("num_actuators", "one entry per actuator channel"),
    "auxiliary_state": ("_num_auxiliary", "the entries of y after the coordinates and their rates"),
    "y": ("state_size", "the coordinates, their rates and any further states"),
}
_ARC_LENGTHS = {
    "s": ((), "one arc length (for several, use the `_batched` method)"),
    "s_ps": (("points",), "one arc length per point"),
}
# Arrays whose shapes their methods check.
_OTHERS = ("actuation_matrix", "chi_tips", "g_tips", "pose", "xi", "xi_rods", "z")
# The methods that solve equations, which may be too ill-conditioned for single precision.
_SOLVING = ("_rates", "_loop_wrenches", "_section_wrench", "_stress", "inverse_kinematics")


def bind_methods(module: eqx.Module, name: str) -> Any:
    """A `__getattribute__` that does what Equinox's does, more quickly."""
    value = object.__getattribute__(module, name)
    is_method = type(value) is MethodType and value.__self__ is module and name[:2] != "__"
    return _bind(value.__func__, module) if is_method else value


def _bind(function: Callable, module: eqx.Module) -> Any:
    """Equinox's bound method, copied from a template: making one takes longer than most kernels."""
    template = _template(function)
    return assemble(type(template), **vars(template) | {"__self__": module})


@functools.cache
def _template(function: Callable) -> Any:
    class Holder(eqx.Module):
        method = function

    return Holder().method


def checked(robot: Any, name: str, value: Any) -> Any:
    """The argument of that name as a finite array of the right shape. Other names pass."""
    if name in _VECTORS:
        size, meaning = _VECTORS[name]
        shape: tuple = (getattr(robot, size),)
    elif name in _ARC_LENGTHS:
        if type(value) is not float and (places := as_sites(name, value)) is not None:
            return _checked_places(robot, name, value, places)
        shape, meaning = _ARC_LENGTHS[name]
    elif name in _OTHERS:
        check_finite(name, array := as_argument(name, value))
        return array
    else:
        return value
    array = as_argument(name, value)
    if array.shape != shape:
        hint = " (for a batch, use `jax.vmap`)" if name in _VECTORS and array.ndim > 1 else ""
        check_shape(name, array, shape, meaning + hint)
    # Summing a few Python floats takes a fraction of the time of NumPy's test.
    if not (isinstance(array, Tracer) or math.isfinite(sum(np.asarray(array).ravel().tolist()))):
        check_finite(name, array)
    if name == "u":
        robot._check_input(name, array)
    return array


def _checked_places(robot: Any, name: str, value: Any, places: tuple) -> Any:
    is_one = isinstance(value, Site)
    if is_one != (name == "s"):
        wanted = "a sequence of places" if is_one else "one place (for several, use `_batched`)"
        raise TypeError(f"`{name}` must be {wanted}; got {type(value).__name__}.")
    for place in places:
        body_of(robot).check_place(name, place, within=False)
    return value if is_one else places


def packing_constants(method: Method) -> Method:
    """If a user's traced loop closes over the robot, pass its many arrays to the kernel as one.

    XLA would otherwise write each of them anew, and hand it over, in every iteration.
    """

    def of_packed(packed: Packed, *args: Any) -> Any:
        return method(packed.unpacked(), *args)

    of_packed.__name__ = method.__name__
    compiled = fuse_ours(of_packed, widens=method.__name__ in _SOLVING)

    @functools.wraps(method)
    def call(self: Any, *args: Any) -> Any:
        if is_traced(args) and not is_traced(self):
            return compiled(Packed.of(self), *args)
        return method(self, *args)

    return call  # type: ignore[return-value]


def numerical(method: Method) -> Method:
    """Run a method of a robot as a kernel, its arguments converted and checked by their names."""
    # Where single precision serves, it has twice the SIMD lanes.
    compiled = fuse_ours(method, widens=method.__name__ in _SOLVING)
    parameters = list(inspect.signature(method).parameters.values())[1:]
    names = [parameter.name for parameter in parameters]
    optional = {parameter.name for parameter in parameters if parameter.default is None}

    @functools.wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        def convert(name: str, value: Any) -> Any:
            return None if value is None and name in optional else checked(self, name, value)

        positional = (*map(convert, names, args), *args[len(names) :])
        return compiled(
            self, *positional, **{name: convert(name, value) for name, value in kwargs.items()}
        )

    return call  # type: ignore[return-value]
