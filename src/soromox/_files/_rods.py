"""Rods in the short form: their segments, joints, tendons, chambers and fibres."""

from typing import Any

import numpy as np

from soromox import systems
from soromox._base.printing import nearest
from soromox._base.warning import warn_user
from soromox._files._table import Table, keywords_of
from soromox.actuation import BondedFiber, ThreadlikeActuator, ThreadlikeRouting
from soromox.materials import NeoHookean
from soromox.systems import GVSSegment, JointSpec, LinkSpec, SoftRobot, StrainBasisSpec
from soromox.systems.description.interface import MAX_GAUSS_POINTS, ample_gauss_points

__all__ = ["ROD_KEYS", "joint_of", "rod"]

ROD_KEYS = ("segments", "tendons", "chambers", "fibers", "material", "relaxation")

_STRAINS: tuple = ("kappa_x", "kappa_y", "kappa_z", "sigma_x", "sigma_y", "sigma_z")
_STRAIGHT: tuple = (0.0, 0.0, 0.0, 1.0, 0.0, 0.0)
_SEGMENT_KEYS = (
    *("count", "length", "young_modulus", "poisson_ratio", "shear_modulus", "density", "damping"),
    *("reference_strain", "strains"),
)
_ROUTING_KEYS = ("count", "offset", "end_offset", "angle", "first_segment", "last_segment")
_PATH_KEYS = (*_ROUTING_KEYS, "labels", "limits")
# For each section of a GVS link: its constructor, and the letter that has for each dimension.
_SECTIONS: dict[str, tuple[Any, dict[str, str]]] = {
    "radius": (LinkSpec.circular, {"radius": "r"}),
    "height": (LinkSpec.rectangular, {"height": "h", "width": "w"}),
    "semi_major": (LinkSpec.elliptical, {"semi_major": "a", "semi_minor": "b"}),
}


def rod(table: Table, family: str, actuators: list, passive_elements: list) -> SoftRobot:
    """Its inputs are those of the tendons, then the chambers, and then the further `actuators`."""
    if family == "gvs":
        cls: Any = systems.GVS
        params, structure = cls.params_from_segments(table.repeated("segments", _gvs_segment))
        lengths = params.link.length
    else:
        cls = systems.PlanarPCS if family == "planar_pcs" else systems.PCS
        params, structure = _constant_strain(table, is_planar=family == "planar_pcs")
        lengths = params.length
    routed: list[ThreadlikeActuator] = []
    for key, read in (("tendons", _tendons), ("chambers", _chambers)):
        channels_before = 0
        for group in table.tables(key):
            with group.naming_errors():
                routed.append(read(group, np.asarray(lengths), params.is_planar, channels_before))
            channels_before += routed[-1].num_channels
    fibers = [_fibers(x, np.asarray(lengths), params.is_planar) for x in table.tables("fibers")]
    robot = cls(params, structure, [*routed, *actuators], [*fibers, *passive_elements])
    return _with_material(table, robot)


def joint_of(table: Table) -> JointSpec:
    table.allow("type", "axis", "plane", "pitch", "stiffness")
    kind, options = table.text("type").lower(), table.options("axis", "plane", "pitch")
    stiffness = table.numbers("stiffness", None, {"revolute": "N·m", "prismatic": "N/m"}.get(kind))
    with table.naming_errors():
        if stiffness is not None and np.ndim(stiffness) < 2:
            stiffness = np.diag(np.atleast_1d(stiffness))
        return JointSpec(kind, stiffness=stiffness, **options)


def _with_material(table: Table, robot: Any) -> SoftRobot:
    if table.choice("material", ("linear", "neo_hookean"), "linear") == "neo_hookean":
        robot = robot.with_material(NeoHookean())
    if "relaxation" not in table:
        return robot
    series = table.table("relaxation")
    series.allow("strengths", "times")
    with series.naming_errors():
        strengths, times = series.numbers("strengths", unit=""), series.numbers("times", unit="s")
        return robot.with_relaxation(strengths, times)


def _constant_strain(table: Table, is_planar: bool) -> tuple[Any, Any]:
    cls: Any = systems.PlanarPCSParams if is_planar else systems.PCSParams
    straight, strains = (x[2:5] if is_planar else x for x in (_STRAIGHT, _STRAINS))
    # Any further field of the params that has a number per segment goes by its own name.
    of_whole_rod = "base_pose", "gravity", "damping_matrix", "material_damping_coefficient"
    further = [key for key in keywords_of(cls) if key not in (*_SEGMENT_KEYS, *of_whole_rod)]

    def read(segment: Table) -> dict[str, Any]:
        segment.allow(*_SEGMENT_KEYS, *further)
        fields = {key: segment.number(key) for key in ("length", "radius", "density")}
        fields["young_modulus"], fields["shear_modulus"], _ = _moduli(segment)
        return fields | dict(
            {key: segment.number(key) for key in further if key in segment},
            material_damping_coefficient=segment.number("damping", 0.0, "Pa·s"),
            reference_strain=_reference_strain(segment, straight),
            strains=_active(segment, strains),
        )

    rows = table.repeated("segments", read)
    if uneven := set().union(*rows) - set(rows[0]).intersection(*rows):
        raise table.error(f"give {min(uneven)!r} for all segments, or for none.", "segments")
    fields = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    active = fields.pop("strains").ravel()
    fields["reference_strain"] = fields["reference_strain"].ravel()
    structure: Any = systems.PlanarPCSStructure if is_planar else systems.PCSStructure
    return cls(**fields), structure(strain_selector=None if active.all() else active)


def _gvs_segment(table: Table) -> GVSSegment:
    dimensions = [key for _, letters in _SECTIONS.values() for key in letters]
    # A link's numbers have short names, such as `E` and `r_i`, which a file spells out. Its
    # options, such as `wall_thickness`, keep their own.
    further = [key for key in keywords_of(LinkSpec.circular) if len(key) > 3]
    table.allow(*_SEGMENT_KEYS, *dimensions, *further, "joint", "basis", "order", "gauss_points")
    section, letters = _SECTIONS[table.one_of(*_SECTIONS)]
    options = table.options(*further)
    for key in dimensions:
        if key not in letters and key in table:
            raise table.error(f"a section of {' and '.join(letters)} has none.", key)
    for key, letter in letters.items():
        ends = table.numbers(key)
        if np.shape(ends) not in ((), (2,)):
            raise table.error("it must be one value, or two for the ends of a taper.", key)
        options[f"{letter}_i"], options[f"{letter}_f"] = np.broadcast_to(ends, 2)
    E, _, nu = _moduli(table)
    numbers = dict(L=table.number("length"), rho=table.number("density"), E=E, nu=nu)
    joint = joint_of(table.table("joint", "type")) if "joint" in table else JointSpec.fixed()
    with table.naming_errors():
        link = section(eta=table.number("damping", 0.0, "Pa·s"), **numbers, **options)
        strains = _active(table, _STRAINS), table.raw("order", 1)
        basis = StrainBasisSpec(
            table.text("basis", "legendre"), *strains, _reference_strain(table, _STRAIGHT)
        )
        if table.version < 3:
            link.torsion = _torsion_before_version_3(table, link, basis)
        return GVSSegment(link, joint, basis, _gauss_points(table, basis))


def _torsion_before_version_3(table: Table, link: LinkSpec, basis: StrainBasisSpec) -> str:
    """Such a file has the polar moment in the damping, and by default in the stiffness too."""
    torsion = link.torsion.lower() if "torsion" in table else "polar"
    warps = basis.active[0] and link.cross_section_geometry != systems.CrossSectionGeometry.CIRCULAR
    if warps and "torsion" not in table:
        warn_user(
            f"'{table.path}' is of a version before 3, so {table.where!r} twists by the polar "
            "moment, which is too stiff for its section. Start the file with `version = 3` for the "
            'true constant, or give the segment `torsion = "polar"` to keep this one.'
        )
    return "saint_venant_stiffness" if warps and torsion == "saint_venant" else torsion


def _gauss_points(table: Table, basis: StrainBasisSpec) -> Any:
    # Before version 3, every basis had the default that suits polynomials.
    ample = ample_gauss_points(basis.type if table.version >= 3 else "legendre", max(basis.orders))
    if ample > MAX_GAUSS_POINTS and "gauss_points" not in table:
        raise table.error(
            f"this basis needs {ample} Gauss points, and a link may have {MAX_GAUSS_POINTS}. "
            "Lower the order, and split the link into several.",
            "order",
        )
    return table.raw("gauss_points", ample)


def _moduli(table: Table) -> tuple[float, float, float]:
    """Young's modulus, the shear modulus and Poisson's ratio."""
    E, given = table.number("young_modulus"), table.one_of("poisson_ratio", "shear_modulus")
    value = table.number(given)
    if given == "shear_modulus":
        if not value > 0:
            raise table.error(f"it must be positive; got {value}.", given)
        return E, value, E / (2 * value) - 1
    if not -1 < value <= 0.5:
        raise table.error(f"it must lie in (−1, 0.5]; got {value}.", given)
    return E, E / (2 * (1 + value)), value


def _reference_strain(table: Table, straight: tuple[float, ...]) -> np.ndarray:
    strain = np.asarray(table.numbers("reference_strain", straight))
    if strain.shape != (len(straight),):
        wanted = f"{len(straight)} numbers, as in {list(straight)} for a straight rod"
        raise table.error(f"it must have {wanted}.", "reference_strain")
    return strain


def _active(table: Table, strains: tuple[str, ...]) -> list[bool]:
    """For each of the `strains`, whether the segment lists it."""
    names = table.raw("strains", list(strains))
    for name in names if isinstance(names, list) else [None]:
        if name not in strains:
            raise table.error(f"it must list strains. {nearest(str(name), strains)}", "strains")
    return [strain in names for strain in strains]


def _tendons(table: Table, lengths: np.ndarray, is_planar: bool, first: int) -> ThreadlikeActuator:
    """`first` is the number of the tendons before these."""
    table.allow(*_PATH_KEYS, "friction", "hysteresis_length", "stiffness", "pretension", "guides")
    routing = _routing(table, lengths, is_planar)
    if "guides" in table:
        with table.naming_errors("guides"):
            routing = routing.with_guides(table.numbers("guides"))
    options = table.options("friction", "hysteresis_length", "pretension")
    if "stiffness" not in table:
        if "pretension" in table:
            raise table.error("only a tendon with a 'stiffness' has one.", "pretension")
        labels = _labels(table, "tendon_tension", first, routing)
        return _limited(table, ThreadlikeActuator.tendons(routing, labels=labels, **options), "N")
    options["stiffness"] = table.numbers("stiffness", unit="N/m")
    labels = _labels(table, "tendon_winding", first, routing)
    wound = ThreadlikeActuator.position_tendons(routing, labels=labels, **options)
    return _limited(table, wound, "m")


def _chambers(table: Table, lengths: np.ndarray, is_planar: bool, first: int) -> ThreadlikeActuator:
    table.allow(*_PATH_KEYS, "area")
    routing = _routing(table, lengths, is_planar)
    labels = _labels(table, "chamber_pressure", first, routing)
    areas = table.numbers("area")
    chambers = ThreadlikeActuator.pressure_chambers(routing, effective_areas=areas, labels=labels)
    return _limited(table, chambers, "Pa")


def _fibers(table: Table, lengths: np.ndarray, is_planar: bool) -> BondedFiber:
    table.allow(*_ROUTING_KEYS, "stiffness")
    with table.naming_errors():
        routing = _routing(table, lengths, is_planar)
        return BondedFiber(routing, table.numbers("stiffness", unit="N"))


def _routing(table: Table, lengths: np.ndarray, is_planar: bool) -> ThreadlikeRouting:
    """Straight paths, evenly round the section from +y towards +z."""
    count = table.integer("count", 1, most=2) if is_planar else table.integer("count", 1)
    angles = table.number("angle", 0.0) + np.radians(360 * np.arange(count) / count)
    directions = np.column_stack([np.zeros(count), np.cos(angles), np.sin(angles)])
    directions[np.abs(directions) < 1e-14] = 0.0
    first = table.integer("first_segment", 0, 0, len(lengths) - 1)
    last = table.integer("last_segment", len(lengths) - 1, first, len(lengths) - 1)
    offset = table.number("offset")
    slope = (table.number("end_offset", offset) - offset) / lengths[first : last + 1].sum()
    return ThreadlikeRouting.linear(
        intercept=(offset - slope * lengths[:first].sum()) * directions,
        slope=slope * directions if slope else 0.0,
        start_segment_index=first,
        end_segment_index=last,
    )


def _labels(table: Table, prefix: str, first: int, routing: ThreadlikeRouting) -> Any:
    return table.raw("labels", [f"{prefix}_{first + k}" for k in range(routing.num_paths)])


def _limited(table: Table, actuator: ThreadlikeActuator, unit: str) -> ThreadlikeActuator:
    if "limits" not in table:
        return actuator
    if np.shape(limits := table.numbers("limits", unit=unit)) != (2,):
        raise table.error("it must be a pair [least, greatest].", "limits")
    lower, upper = np.outer(limits, np.ones(actuator.num_channels))
    return actuator.with_params(actuator.params.replace(lower_bounds=lower, upper_bounds=upper))
