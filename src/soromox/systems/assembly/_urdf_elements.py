"""The XML of a URDF file, and the numbers and poses in its elements."""

from pathlib import Path

import numpy as np
from jaxtyping import Float
from lxml import etree
from lxml.etree import _Element as Element
from trimesh import transformations

__all__ = ["Element", "number", "origin_pose", "parsed", "vector"]


def parsed(path: Path) -> Element:
    """The `<robot>`. As in ROS, namespaces and the version of XML do not matter."""
    parser = etree.XMLParser(recover=True, remove_comments=True, remove_pis=True)
    root = etree.fromstring(path.read_bytes().lstrip(), parser)
    # After any other error, the parser would go on and give only a part of the robot.
    for error in parser.error_log.filter_from_errors():
        if error.domain_name != "NAMESPACE" and error.type_name != "ERR_UNKNOWN_VERSION":
            raise ValueError(f"{error.message}, in line {error.line}")
    for element in root.iter(etree.Element):
        if "xacro" in element.tag:
            raise ValueError("it holds xacro macros. Expand them with `xacro` first")
        if element.prefix is None and element.tag.startswith("{"):
            element.tag = etree.QName(element).localname
    if root.tag != "robot":
        raise ValueError(f"its root is <{root.tag}>, not <robot>")
    return root


def number(element: Element | None, key: str, default: float | None = None) -> float:
    """An attribute. The `default` stands in for a missing element too."""
    return float(vector(element, key, 1, None if default is None else [default])[0])


def vector(
    element: Element | None, key: str, size: int, default: list[float] | None = None
) -> Float[np.ndarray, " size"]:
    if default is not None and (element is None or not element.get(key)):
        return np.array(default, float)
    assert element is not None
    text = element.get(key, "")
    try:
        return np.array(text.replace(",", " ").split(), float).reshape(size)
    except ValueError:
        expected = "a number" if size == 1 else f"{size} numbers"
        raise ValueError(
            f"in line {element.sourceline}, `{key}` of <{element.tag}> must be {expected}; "
            f"got {text!r}."
        ) from None


def origin_pose(element: Element) -> Float[np.ndarray, "4 4"]:
    """The homogeneous matrix of an element's `<origin>`, which is the identity if it has none."""
    origin = element.find("origin")
    if origin is None or "quat_xyzw" not in origin.attrib:
        g = transformations.euler_matrix(*vector(origin, "rpy", 3, [0, 0, 0]))
    elif "rpy" in origin.attrib:
        raise ValueError(f"the <origin> in line {origin.sourceline} has both rpy and quat_xyzw.")
    else:
        g = transformations.quaternion_matrix(np.roll(vector(origin, "quat_xyzw", 4), 1))
    g[:3, 3] = vector(origin, "xyz", 3, [0, 0, 0])
    return g
