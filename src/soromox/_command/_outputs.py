"""The files that a subcommand writes, checked before its work starts."""

import os
from collections.abc import Iterable, Mapping

from soromox._base.writing import is_stream

__all__ = ["check_outputs", "is_same_file"]


def check_outputs(outputs: Mapping[str, str | None], inputs: Iterable[str]) -> None:
    """Refuse an output that would replace an input or another output. The keys are the options."""
    taken = dict.fromkeys(inputs, "this command reads")
    for option, path in outputs.items():
        if path is None or is_stream(path):
            continue
        for other, use in taken.items():
            if is_same_file(path, other):
                raise ValueError(
                    f"{option} would replace '{other}', which {use}. Give it another name."
                )
        taken[path] = f"{option} writes"


def is_same_file(a: str, b: str) -> bool:
    """Through links too, and whether or not the file exists yet."""
    if os.path.exists(a) and os.path.exists(b):
        return os.path.samefile(a, b)
    return os.path.realpath(a) == os.path.realpath(b)
