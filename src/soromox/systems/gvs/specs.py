"""Descriptions of single segments, from which `GVS.from_segments` builds a robot."""

import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from soromox._base.checks import as_float, as_numbers, check_shape, check_type, is_traced
from soromox.systems.description._fields import check_num_dofs
from soromox.systems.gvs._link_spec import LinkSpec
from soromox.systems.gvs._long_links import LongLinkSpec
from soromox.systems.gvs._rest_shapes import as_samples, references_of
from soromox.systems.gvs.params import GVSLinkParams, GVSParams
from soromox.systems.gvs.structures import (
    JOINT_DOFS,
    GVSJointStructure,
    GVSSegmentStructure,
    GVSStrainBasisStructure,
    GVSStructure,
    as_segments,
)

__all__ = ["GVSSegment", "JointSpec", "LinkSpec", "StrainBasisSpec"]

# The numbers of a `LinkSpec`, in the order of the fields of `GVSLinkParams`.
_LINK_NUMBERS = ("L", "E", "nu", "rho", "eta", *(d + end for d in "rhwab" for end in ("_i", "_f")))
_SPEC_NAMES = {
    **{
        f.name: name
        for f, name in zip(dataclasses.fields(GVSLinkParams), _LINK_NUMBERS, strict=False)
    },
    "reference_strain": "xi_ref",
    "reference_variation": "xi_ref",
    "joint_stiffness": "stiffness",
}
STRAIGHT = [0.0, 0.0, 0.0, 1.0, 0.0, 0.0]

Axis = str | Sequence[float] | ArrayLike


@jax.tree_util.register_pytree_with_keys_class
@dataclass
class JointSpec:
    """The joint before a link or a part, with a `stiffness` that is empty or (dof, dof).

    An `axis` is "x", "y" or "z", or any direction as three numbers. On a `Part` or a `LoopJoint` it
    is a number like any other: it may be traced, and another one compiles nothing anew.
    """

    type: str
    axis: Axis = "x"
    plane: str = "xy"
    pitch: float = 0.0
    stiffness: Any = field(default_factory=list)

    _axis_is_leaf = False

    def __post_init__(self) -> None:
        if is_traced(self.axis):
            self.axis, self._axis_is_leaf = as_float("axis", self.axis), True
            check_shape("axis", self.axis, (3,), "a direction in space")
        self.type = self._kind().type
        self._check_values()
        self.stiffness = [] if self.stiffness is None else self.stiffness

    @classmethod
    def fixed(cls) -> Self:
        """A weld."""
        return cls("fixed")

    @classmethod
    def revolute(cls, axis: Axis = "x", stiffness: Any = None) -> Self:
        """A turn about `axis`."""
        return cls("revolute", axis, stiffness=stiffness)

    @classmethod
    def prismatic(cls, axis: Axis = "x", stiffness: Any = None) -> Self:
        """A slide along `axis`."""
        return cls("prismatic", axis, stiffness=stiffness)

    @classmethod
    def cylindrical(cls, axis: Axis = "x", stiffness: Any = None) -> Self:
        """A turn about `axis` and a slide along it."""
        return cls("cylindrical", axis, stiffness=stiffness)

    @classmethod
    def helical(cls, axis: Axis = "x", pitch: float = 0.0, stiffness: Any = None) -> Self:
        """A screw along `axis` that advances by `pitch` [m/rad]."""
        return cls("helical", axis, pitch=pitch, stiffness=stiffness)

    @classmethod
    def planar(cls, plane: str = "xy", stiffness: Any = None) -> Self:
        """A turn and two slides in `plane`, as exponential coordinates."""
        return cls("planar", plane=plane, stiffness=stiffness)

    @classmethod
    def spherical(cls, stiffness: Any = None) -> Self:
        """A ball joint, whose coordinates are a rotation vector."""
        return cls("spherical", stiffness=stiffness)

    @classmethod
    def free(cls, stiffness: Any = None) -> Self:
        """Any rigid motion, as six exponential coordinates."""
        return cls("free", stiffness=stiffness)

    def tree_flatten_with_keys(self) -> tuple[list, tuple]:
        """Its leaves are its stiffness, and in an assembly its axis too."""
        names = ("stiffness", "axis") if self._axis_is_leaf else ("stiffness",)
        axis = None if self._axis_is_leaf else self._structure().axis
        children = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in names]
        return children, (self.type, axis, self.plane, self.pitch)

    @classmethod
    def tree_unflatten(cls, structure: tuple, children: Sequence) -> Self:
        """Without the checks of the constructor, since JAX may put anything in."""
        joint = object.__new__(cls)
        (joint.type, axis, joint.plane, joint.pitch), joint.stiffness = structure, children[0]
        joint.axis, joint._axis_is_leaf = (children[1], True) if axis is None else (axis, False)
        return joint

    @property
    def _num_dofs(self) -> int:
        return JOINT_DOFS[self.type]

    def _structure(self) -> GVSJointStructure:
        return GVSJointStructure(self.type, self.axis, self.plane, self.pitch)  # type: ignore[arg-type]

    def _kind(self) -> GVSJointStructure:
        """Its structure, whatever its axis."""
        return GVSJointStructure(self.type, "x", self.plane, self.pitch)

    def _check_values(self) -> None:
        if not is_traced(self.axis):
            self._structure()

    def _with_axis_as_leaf(self) -> Self:
        """A checked copy, which has an array for its axis if its kind has an axis."""
        joint, kind = copy.copy(self), self._kind()
        joint.axis, joint.plane, joint.pitch = kind.axis, kind.plane, kind.pitch
        joint._axis_is_leaf = kind._has_axis
        if kind._has_axis:
            self._check_values()
            named = isinstance(self.axis, str)
            joint.axis = as_float("axis", self._structure()._direction if named else self.axis)
        return joint

    def _padded_stiffness(self, size: int) -> Any:
        K, dof = as_numbers("stiffness", self.stiffness), self._structure()._num_dofs
        if K.size == 0:
            return np.zeros((size, size))
        check_shape("stiffness", K, (dof, dof), f"or be empty, for a {self.type} joint")
        return (jnp if is_traced(K) else np).pad(K, (0, size - dof))


@dataclass(init=False)
class StrainBasisSpec:
    """How the strain may vary along a link.

    The constructor also takes `active` as `strain_selector`, and `orders` as `basis_order`, which
    are their names in SoRoMoX 0.5.

    Attributes:
        type: `monomial`, `legendre`, `chebyshev`, `fourier`, `gaussian` or `imq`.
        active: Six flags, or names out of `kappa_x`, `kappa_y`, `kappa_z`, `sigma_x`, `sigma_y`
            and `sigma_z`. With none, the link is rigid.
        orders: Six orders, or one for all strains.
        xi_ref: The unloaded strain, (6,). One that varies is a function of the fraction X of the
            link's length, or (samples, 6) at even steps from X = 0 to 1.
    """

    type: str
    active: Any
    orders: Any
    xi_ref: Any

    def __init__(
        self,
        type: str,
        active: Any = None,
        orders: Any = None,
        xi_ref: Any = STRAIGHT,
        *,
        strain_selector: Any = None,
        basis_order: Any = None,
    ) -> None:
        active = _either("active", active, "strain_selector", strain_selector)
        orders = _either("orders", orders, "basis_order", basis_order)
        basis = GVSStrainBasisStructure(type, active, orders)
        self.type, self.active, self.orders = basis.type, list(basis.active), list(basis.orders)
        self.xi_ref = list(STRAIGHT) if xi_ref is STRAIGHT else xi_ref
        self._has_long_keywords = strain_selector is not None or basis_order is not None
        as_samples(self.xi_ref)

    def _structure(self) -> GVSStrainBasisStructure:
        return GVSStrainBasisStructure(self.type, self.active, self.orders)


def _either(name: str, value: Any, long_name: str, long_value: Any) -> Any:
    """The value of an argument that has two names."""
    if value is None and long_value is None:
        raise TypeError(f"`{name}` is missing from the arguments of this basis.")
    if value is not None and long_value is not None:
        raise TypeError(f"`{long_name}` is another name for `{name}`; got both.")
    return long_value if value is None else value


@dataclass
class GVSSegment:
    """A joint and the link after it, integrated with at least five Gauss points.

    If a strain has more basis functions than `num_gauss_points`, the link takes as many points as
    its basis needs.
    """

    link: LinkSpec | LongLinkSpec
    joint: JointSpec
    basis: StrainBasisSpec
    num_gauss_points: int

    def _structure(self) -> GVSSegmentStructure:
        check_type("link", self.link, LinkSpec)
        check_type("joint", self.joint, JointSpec)
        check_type("basis", self.basis, StrainBasisSpec)
        link = cast(LinkSpec, self.link)  # `params_from_segments` has converted a long one.
        parts = link._structure(), self.joint._structure(), self.basis._structure()
        return GVSSegmentStructure(*parts, self.num_gauss_points)


def split_segments(
    segments: Sequence[GVSSegment], gravity: Any, base_pose: Any, **options: Any
) -> tuple[GVSParams, GVSStructure]:
    """The numbers and the structure of a chain of segments; `options` go to the structure."""
    segments, parts, num_dofs = as_segments("segments", segments), [], 0
    for i, segment in enumerate(segments):
        check_type(f"segments[{i}]", segment, GVSSegment)
        parts.append(segment._structure())
        num_dofs += sum(parts[-1]._dofs)
        check_num_dofs(num_dofs, f"The number of coordinates up to `segments[{i}]`")
    structure = GVSStructure(tuple(parts), **options)
    structure = dataclasses.replace(structure, max_dof=structure._padding)

    def column(name: str, default: float | None = None) -> Any:
        """With a `default`, the field is optional, and None if no link gives it a number."""
        values = [getattr(segment.link, name) for segment in segments]
        if default is not None:
            is_number = [not isinstance(value, str | None) for value in values]
            if not any(is_number):
                return None
            values = [x if given else default for x, given in zip(values, is_number, strict=True)]
        numbers = [as_numbers(name, value) for value in values]
        for number in numbers:
            check_shape(name, number, (), "a single number")
        return numbers

    strains, variation = references_of([segment.basis.xi_ref for segment in segments])
    springs: Any = [segment.joint._padded_stiffness(structure._padding) for segment in segments]
    optional = dict(
        wall_thickness=column("wall_thickness", 0.0), shear_factor=column("shear_factor", 1.0)
    )
    link = GVSLinkParams(*map(column, _LINK_NUMBERS), **optional)
    params = GVSParams(
        link, strains, springs, reference_variation=variation, base_pose=base_pose, gravity=gravity
    )
    try:
        params.validate_for_update_against_structure(structure)
    except ValueError as error:
        given = [f"`{name}`" for kept, name in _SPEC_NAMES.items() if f"`{kept}`" in str(error)]
        if not given:
            raise
        raise ValueError(f"{error} In the specs, that is {' and '.join(given)}.") from None
    return params, structure
