"""Units that people write in files. Pint is slow to start, so only a unit in use imports it."""

import difflib
import functools
import re
from decimal import Decimal
from typing import Any

__all__ = ["factor_to_si", "is_quantity", "quantity"]

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
_QUANTITY = re.compile(rf"\s*({_NUMBER})(?![\d.,])\s*(.*?)\s*")
# Pint evaluates arithmetic, so only names with powers of one digit get through to it.
_FACTOR = r"(?:[^\W\d]|[°%])+(?:(?:\^|\*\*)-?\d)?"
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
    if one is not None and (expected is None or one.is_compatible_with(_registry()(expected))):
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


def _one(unit: str) -> Any:
    """One of that unit as Pint's quantity, or None if it is no unit."""
    import pint

    spelled = re.sub(r"(?<=[^\W\d])(\d)", r"^\1", unit.translate(str.maketrans("²³", "23")))
    if len(spelled) > _LONGEST or not _UNIT.fullmatch(spelled):
        return None
    if spelled.count("(") != spelled.count(")"):
        return None
    try:
        return _registry().Quantity(1.0, re.sub(r"^/", "1/", spelled))
    except (pint.PintError, ValueError):
        return None


@functools.cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
