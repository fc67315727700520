"""Files of meshes. trimesh reads them; this keeps it from leaving out a part without a word."""

import io
import re
from pathlib import Path
from typing import Any

import trimesh

__all__ = ["load_mesh"]

_PLY_HEADER = 4096  # bytes, within which a PLY file states its number of faces


def load_mesh(path: Path, **options: Any) -> tuple[trimesh.Trimesh, str | None]:
    """All its triangles, and the unit that it states. The `options` are those of trimesh."""
    kind = path.suffix.lower()
    try:
        source, file_type = (_plain_obj(path), "obj") if kind == ".obj" else (path, None)
        scene = trimesh.load_scene(source, file_type, skip_materials=True, **options)
        mesh = scene.to_mesh()
    except Exception as error:  # Each format's reader has errors of its own.
        raise ValueError(
            f"'{path}' cannot be read as a mesh. It may be cut short, or have decimal commas. "
            f"Its reader says: {error!r}"
        ) from error
    if kind == ".ply":
        with path.open("rb") as file:
            stated = re.search(rb"element\s+face\s+(\d+)", file.read(_PLY_HEADER))
        if stated and len(mesh.faces) < int(stated[1]):
            raise ValueError(
                f"'{path}' is cut short: it has {len(mesh.faces)} of {int(stated[1])} faces"
            )
    return mesh, scene.units


def _plain_obj(path: Path) -> io.StringIO:
    """trimesh skips a line of an OBJ file that has an indent, a tab or a byte-order mark."""
    text = trimesh.util.decode_text(path.read_bytes()).removeprefix("\ufeff")
    return io.StringIO("\n".join(line.lstrip() for line in text.replace("\t", " ").splitlines()))
