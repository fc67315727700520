"""Units that people write in files. Pint is slow to start, so only a unit in use imports it."""

import difflib
import functools
import re
from decimal import Decimal
from typing import Any

__all__ = [
    "factor_to_si",
    "heading_factor",
    "is_quantity",
    "is_surely_unit",
    "may_be_unit",
    "quantity",
]

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
_QUANTITY = re.compile(rf"\s*({_NUMBER})(?![\d.,])\s*(.*?)\s*")
# Pint evaluates arithmetic, so only names with powers of one digit get through to it.
_FACTOR = r"(?:[^\W\d]|[°%]|(?<=H)2(?=O))+(?:(?:\^|\*\*)-?\d)?"
_UNIT = re.compile(rf"(?:1?/)?\(?{_FACTOR}(?:\)?(?: ?[*/·] ?| )\(?{_FACTOR})*\)?")
_LONGEST = 80  # characters

# The units to suggest in place of a wrong one.
_USUAL = {
    "m": ("m", "cm", "mm", "um", "inch"),
    "m²": ("m^2", "cm^2", "mm^2"),
    "kg": ("kg", "g"),
    "kg/m³": ("kg/m^3", "g/cm^3"),
    "kg·m²": ("kg*m^2", "g*cm^2"),
    "Pa": ("Pa", "kPa", "MPa", "GPa", "bar", "psi"),
    "Pa·s": ("Pa*s", "kPa*s", "MPa*s"),
    "N": ("N", "mN", "kN"),
    "N/m": ("N/m", "N/mm"),
    "rad": ("rad", "deg"),
    "s": ("s", "ms", "us"),
}
# What an input may be if no robot tells, with the likeliest first.
_INPUTS = ("m", "N", "Pa", "rad", "N·m", "T", "V", "A", "m³", "m/s", "1/s", "m³/s")
# Pint also reads "in", "hand", "rod" and "dyn" as units. Without brackets round it, a word
# counts as a unit only if Pint's full name for it starts like this.
_SURE_UNIT = re.compile(
    r"(nano|micro|milli|centi|hecto|kilo|mega)?(meter|second|minute|newton|pascal|bar|radian|degree)"
    r"|(pound_)?force"
)


def is_quantity(text: str) -> bool:
    """Whether it starts with a number."""
    return re.match(rf"\s*{_NUMBER}", text[:_LONGEST]) is not None


def quantity(text: str, expected: str | None = None) -> float:
    """The value in SI of a text such as "100 mm". For `expected`, see `factor_to_si`."""
    match = _QUANTITY.fullmatch(text) if len(text) <= _LONGEST else None
    if match is None:
        example = f"0.5 {_USUAL.get(expected or '', (expected or '',))[0]}".strip()
        raise ValueError(
            f"{text[:_LONGEST]!r} is not a number with a decimal point and a unit, "
            f"such as {example!r}."
        )
    factor = factor_to_si(match[2], expected) if match[2] else 1.0
    # In decimal arithmetic, "9 mm" is exactly what 0.009 is.
    return float(Decimal(match[1]) * Decimal(repr(factor)))


@functools.lru_cache(maxsize=256)
def factor_to_si(unit: str, expected: str | None = None) -> float:
    """How many SI units one `unit` is. Raises `ValueError`.

    `expected` is the SI unit to which it must convert: "" for a pure number, and None for any.
    """
    if unit == expected:
        return 1.0
    usual = _USUAL.get(expected or "", (expected,) if expected else ())
    one = _one(unit)
    if one is not None and (expected is None or _converts(unit, expected)):
        factor = float(one.to_base_units().magnitude)
        rounded = float(f"{factor:.10g}")  # Pint's own factors carry round-off.
        return rounded if abs(rounded - factor) < 1e-14 * factor else factor
    if expected == "":
        raise ValueError(f"it is a pure number, so it cannot be in {unit!r}.")
    fault = "is no known unit" if one is None else f"does not convert to {expected}"
    candidates = {x.lower(): x for x in usual or sum(_USUAL.values(), ())}
    nearest = [*difflib.get_close_matches(unit.lower(), candidates, 1, 0.5), *candidates][0]
    others = f" It can be in {', '.join(usual)}." if len(usual) > 1 else ""
    raise ValueError(f"{unit!r} {fault}. Did you mean {candidates[nearest]!r}?{others}")


@functools.lru_cache(maxsize=256)
def heading_factor(unit: str, expected: str | None) -> float:
    """As `factor_to_si`, but in any letter case. Without `expected`, it must be an input's unit."""
    spelling = _respelled(unit, expected)
    factor = factor_to_si(spelling or unit, expected)
    if spelling is None:
        raise ValueError(f"{unit!r} converts to none of {', '.join(_INPUTS)}.")
    return factor


@functools.lru_cache(maxsize=256)
def is_surely_unit(word: str, expected: str | None = None) -> bool:
    """Whether the last word of a heading is a unit. That of "p_kPa" is, and not that of "p_in"."""
    if re.fullmatch(r"(?i)inch(es)?|(psi|k?pa|bar)[ag]", word):  # Pint lacks gauge pressures.
        return expected != "s"
    unit = _respelled(word, expected)
    return unit is not None and bool(_SURE_UNIT.match(f"{_one(unit).units:D}"))


def may_be_unit(word: str) -> bool:
    """Whether it would change a number if it were a unit. A single letter is taken for a name."""
    one = _one(word) if len(word) > 1 else None
    return one is not None and one.to_base_units().magnitude != 1


def _respelled(unit: str, expected: str | None) -> str | None:
    """The unit in the letter case in which it converts, as "KPA" does as "kPa"; or None.

    One that converts as it stands stays, so "mPa" is not "MPa". Only "Mm" and "Ms" never do.
    """
    if unit == expected:
        return unit
    unit = unit.lower() if unit in ("Mm", "Ms") else unit
    parsed = _registry().parse_unit_name(unit[:_LONGEST].lower(), case_sensitive=False)
    names = [prefix + name for prefix, name, _ in parsed if len(unit) > 2]
    for si in _INPUTS if expected is None else (expected,):
        usual = [x for x in _USUAL.get(si, ()) if x.lower() == unit.lower()]
        for spelling in (unit, *usual, *names):
            if _converts(spelling, si):
                return spelling
    return None


def _converts(unit: str, si: str) -> bool:
    one = _one(unit)
    return one is not None and one.is_compatible_with(_registry()(si))


@functools.lru_cache(maxsize=256)
def _one(unit: str) -> Any:
    """One of that unit as Pint's quantity, or None if it is no unit or has an offset, as °C has."""
    import pint

    spelled = re.sub(r"(?<=[^\W\d])(\d)(?!O)", r"^\1", unit.translate(str.maketrans("²³", "23")))
    spelled = re.sub(r"\bN(?=[cm]?m\b)", "N*", spelled)  # For Pint, "Nm" is a measure of yarn.
    if len(spelled) > _LONGEST or not _UNIT.fullmatch(spelled):
        return None
    if spelled.count("(") != spelled.count(")"):
        return None
    try:
        zero, one = (_registry().Quantity(x, re.sub(r"^/", "1/", spelled)) for x in (0.0, 1.0))
        return one if zero.to_base_units().magnitude == 0 else None
    except (pint.PintError, ValueError):
        return None


@functools.cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
