"""Every change that this package makes to the classes of `soromox.systems`."""

from typing import Any

from soromox._compat._systems import _floating, _gvs, _members, _pcs
from soromox.systems import (
    GVS,
    PCS,
    CrossSectionGeometry,
    DynamicalSystem,
    LinkSpec,
    PCSParams,
    Pendulum,
    PlanarPCS,
    PlanarPCSParams,
    SoftRobot,
    StrainBasisSpec,
)

__all__ = ["install"]


def install() -> None:
    """Add upstream's members, and let our constructors of segments take its keywords too."""
    _set(DynamicalSystem, _compute_save_times=staticmethod(_members.compute_save_times))
    for stem in _members.BATCHED_METHODS:
        _set(SoftRobot, **{f"{stem}_abscissa_batched": _members.abscissa_batched(stem)})
    _set(
        SoftRobot,
        forward_kinematics_and_jacobian_inertialframe_abscissa_batched=_members.poses_and_jacobians,
    )

    _set(SoftRobot, **_floating.MEMBERS)

    for robot, params in ((PCS, PCSParams), (PlanarPCS, PlanarPCSParams)):
        _set(robot, from_links=classmethod(_pcs.from_links))
        _set(params, r=property(_members.radius))
    _set(Pendulum, L=property(_members.segment_lengths))

    for shape in CrossSectionGeometry:
        name = shape.name.lower()
        factory = _gvs.link_factory(getattr(LinkSpec, name).__func__, shape)
        _set(LinkSpec, **{name: classmethod(factory)})
    _set(StrainBasisSpec, __init__=_gvs.basis_constructor(StrainBasisSpec.__init__))
    _set(
        GVS,
        params_from_segments=staticmethod(_gvs.params_factory(GVS.params_from_segments)),
        from_segments=classmethod(_gvs.robot_factory(vars(GVS)["from_segments"].__func__)),
        num_padded_dofs=property(_members.num_padded_dofs),
    )


def _set(cls: type, **members: Any) -> None:
    for name, member in members.items():
        setattr(cls, name, member)
