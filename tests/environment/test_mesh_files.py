"""Meshes in text, as programs and editors save them."""

import pytest
import trimesh
from numpy.testing import assert_allclose

from soromox.environment import Mesh

# A tetrahedron, and then a vertex that no face uses, which would hide the loss of another.
OBJ = "v 0 0 0\nv 1.5 0 0\nv 0 1 0\nv 0 0 1\nv 9 9 9\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


@pytest.mark.parametrize(
    "text",
    [
        OBJ,
        "\ufeff" + OBJ,
        OBJ.replace(" ", "\t"),
        OBJ.replace("v 1.5", "  v 1.5"),
        OBJ.replace("\n", "\r"),
    ],
    ids=["plain", "byte-order mark", "tabs", "one indent", "carriage returns"],
)
def test_every_line_of_an_obj_file_counts(tmp_path, text):
    (tmp_path / "a.obj").write_bytes(text.encode())
    mesh = Mesh(tmp_path / "a.obj", resolution=0)
    assert_allclose([mesh.distance([x, 0, 0]) for x in (-1.0, 2.0)], [1, 0.5], rtol=1e-5)


def test_decimal_commas_are_named(tmp_path):
    (tmp_path / "a.obj").write_text(OBJ.replace(".", ","))
    with pytest.raises(ValueError, match="a.obj.*decimal commas"):
        Mesh(tmp_path / "a.obj")


def test_a_ply_file_that_lacks_faces_is_refused(tmp_path):
    lines = trimesh.creation.box().export(file_type="ply", encoding="ascii").splitlines()
    (tmp_path / "a.ply").write_bytes(b"\n".join(lines[:-2]))
    with pytest.raises(ValueError, match="a.ply.*10 of 12 faces"):
        Mesh(tmp_path / "a.ply")
