"""The fields of meshes on disk, beside the kernels.

An entry is the pickled `Field`, whatever that holds. Its key is a hash of the mesh, of the options,
of our source and of the releases of the libraries that build it.
"""

import hashlib
import os
import pickle
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from soromox._base.extras import require
from soromox.environment.solids._mesh_field import Field
from soromox.native.interface import LIMIT, Uncertain, digest_of_files, read, write

__all__ = ["build_field"]

_DISTRIBUTIONS = "trimesh", "libigl", "manifold3d"


def build_field(source: Any, inside: bool, resolution: int | None) -> Field:
    """What a `Mesh` derives from these of its arguments. Several meshes can share it."""
    require("mesh", "trimesh", "igl", "scipy", "manifold3d")
    key = _key(source, inside, resolution)
    if key is not None and (entry := read(key)) is not None:
        return pickle.loads(entry)
    from soromox.environment.solids._mesh_building import field_of

    field = field_of(source, inside, resolution)
    # The file may have been rewritten meanwhile. A huge field would push all kernels out.
    if key is not None and key == _key(source, inside, resolution):
        entry = pickle.dumps(field)
        if len(entry) < LIMIT // 2:
            write(key, entry)
    return field


def _key(source: Any, inside: bool, resolution: int | None) -> str | None:
    """None if there is no sure key. Whatever is wrong with the source, building will report."""
    try:
        code = digest_of_files(), *map(metadata.version, _DISTRIBUTIONS)
        description = repr((code, _digest(source), inside, resolution))
    except (Uncertain, metadata.PackageNotFoundError, OSError, TypeError, ValueError):
        return None
    return hashlib.sha256(description.encode()).hexdigest()


def _digest(source: Any) -> list:
    """Of a file's contents and its format, or of the arrays."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not path.is_file():
            raise FileNotFoundError(path)
        with path.open("rb") as file:
            return [path.suffix, hashlib.file_digest(file, "sha256").hexdigest()]
    vertices, faces = source
    arrays = np.asarray(vertices, float), np.asarray(faces)
    return [(x.shape, x.dtype, hashlib.sha256(x.tobytes()).hexdigest()) for x in arrays]
