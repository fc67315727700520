"""Every method of every robot names an argument that it cannot use."""

import inspect

import numpy as np
import pytest
from robots import ROBOTS


def good_arguments(robot):
    n, m = np.zeros(robot.num_dofs), np.zeros(robot.num_actuators)
    y = np.zeros(robot.state_size)
    return dict(t=0.0, q=n, qd=n, u=m, phi=m, y=y, s=0.01, s_ps=np.zeros(2))


def methods(robot):
    """Those that need nothing but the common arguments, each with the names of its own."""
    for name, function in inspect.getmembers(type(robot), inspect.isfunction):
        parameters = list(inspect.signature(function).parameters.values())[1:]
        required = [p.name for p in parameters if p.default is p.empty]
        if name[0] != "_" and required and good_arguments(robot).keys() >= set(required):
            yield getattr(robot, name), required


FAULTS = {
    "longer": (lambda x: np.zeros((*np.shape(x), 2)) if np.ndim(x) else np.zeros(2), ValueError),
    "nan": (lambda x: x + np.nan, ValueError),
    "infinite": (lambda x: x + np.inf, ValueError),
    "text": (lambda x: "zero", TypeError),
    "none": (lambda x: None, TypeError),
    "complex": (lambda x: x + 1j, TypeError),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", ROBOTS)
def test_the_argument_is_named(name, fault):
    robot, (spoil, error) = ROBOTS[name](), FAULTS[fault]
    good, found = good_arguments(robot), list(methods(robot))
    assert len(found) > 30
    for method, required in found:
        if method.__name__ in ("pack_state", "split_state"):  # they take any rows, failed ones too
            continue
        for argument in set(required) - {"t"}:
            with pytest.raises(error, match=f"`{argument}`"):
                method(**{key: good[key] for key in required} | {argument: spoil(good[argument])})
                pytest.fail(f"{method.__name__} accepts {argument}")
