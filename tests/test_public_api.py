"""What a release offered stays: every line of public_api.txt must still hold.

A line is a public name, with the positional and the keyword-only parameters of a function.
Run this file to record additions.
"""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
from pathlib import Path

import soromox

RECORD = Path(__file__).with_name("public_api.txt")


def public_modules():
    found = pkgutil.walk_packages(soromox.__path__, "soromox.")
    # The modules `interface` and `saving` serve the other packages of the library, and not users.
    is_inner = lambda name: "._" in name or name.endswith((".interface", ".saving"))
    names = ["soromox", *(module.name for module in found if not is_inner(module.name))]
    return list(map(importlib.import_module, names))


def signature(function):
    def describe(p):
        simple = isinstance(p.default, bool | int | float | str | tuple | None)
        default = "" if p.default is p.empty else f"={p.default!r}" if simple else "=..."
        return {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "") + p.name + default

    parameters = [p for p in inspect.signature(function).parameters.values() if p.name[0] != "_"]
    positional = [describe(p) for p in parameters if p.kind != p.KEYWORD_ONLY]
    keywords = sorted(describe(p) for p in parameters if p.kind == p.KEYWORD_ONLY)
    return f"({' '.join(positional)}) ({' '.join(keywords)})"


def is_ours(thing):
    return str(getattr(thing, "__module__", "")).startswith("soromox")


def surface(inherited=False):
    """Name → signature. Unless `inherited`, what a public base class lists is not listed again."""
    exported = [(f"{m.__name__}.{n}", getattr(m, n)) for m in public_modules() for n in m.__all__]
    classes, seen, names = [x for _, x in exported if inspect.isclass(x)], {}, {}
    for name, thing in exported:
        names[name] = ""
        if not (callable(thing) and is_ours(thing)):
            continue
        if seen.setdefault(id(thing), name) != name:
            continue
        if not inspect.isclass(thing):
            names[name] = signature(thing)
            continue
        if not issubclass(thing, enum.Enum):
            names[name] = signature(thing.__init__ if dataclasses.is_dataclass(thing) else thing)
        bases = [base for base in thing.__mro__[1:] if base in classes]
        names |= {f"{name}<{base.__name__}": "" for base in bases[:1]}
        for owner in filter(is_ours, thing.__mro__):
            if inherited or not any(issubclass(base, owner) for base in bases):
                for member in {*vars(owner), *inspect.get_annotations(owner)}:
                    if member[0] != "_" or member == "__call__":
                        value = getattr(thing, member, None)
                        is_method = inspect.isroutine(value)
                        names[f"{name}.{member}"] = signature(value) if is_method else ""
    return names


def still_accepts(old, new):
    """Parameters may gain defaults, and may be added, with defaults, after the old ones."""
    if not old or not new:
        return old == new
    (old_args, old_keys), (new_args, new_keys) = (
        [part.split() for part in text[1:-1].split(") (")] for text in (old, new)
    )
    stays = lambda old, new: old in (new, new.partition("=")[0])
    added = [*new_args[len(old_args) :], *(key for key in new_keys if key not in old_keys)]
    kept = len(new_args) >= len(old_args) and all(map(stays, old_args, new_args))
    kept = kept and all(any(stays(old, new) for new in new_keys) for old in old_keys)
    return kept and all("=" in parameter or "*" in parameter for parameter in added)


def recorded():
    lines = RECORD.read_text(encoding="utf-8").splitlines() if RECORD.exists() else []
    return dict(line.partition(" ")[::2] for line in lines)


def breaks():
    now = surface(inherited=True)
    return {
        name: (old, now.get(name))
        for name, old in recorded().items()
        if name not in now or not still_accepts(old, now[name])
    }


def test_nothing_that_was_offered_has_changed():
    assert breaks() == {}


def test_every_addition_is_recorded():
    assert surface() == recorded(), f"If this is meant to stay for good, run {__file__}."


def test_every_module_says_what_it_exports():
    for module in pkgutil.walk_packages(soromox.__path__, "soromox."):
        assert hasattr(importlib.import_module(module.name), "__all__"), module.name


if __name__ == "__main__":
    assert not breaks(), breaks()
    lines = (f"{name} {text}".strip() + "\n" for name, text in sorted(surface().items()))
    RECORD.write_text("".join(lines), encoding="utf-8")
