"""A mesh's field is built once, and anew only if the mesh, its options or our code differ."""

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose

from soromox.environment import Mesh
from soromox.environment.solids import _mesh_building, _mesh_cache
from soromox.native.cache import _cache

BOX = trimesh.creation.box((1.0, 2.0, 3.0))
ARRAYS = np.array(BOX.vertices), np.array(BOX.faces)


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """The arguments of each field that is built, with an empty cache."""
    monkeypatch.setenv("SOROMOX_CACHE_DIR", str(tmp_path / "cache"))
    calls, field_of = [], _mesh_building.field_of
    monkeypatch.setattr(_mesh_building, "field_of", lambda *x: calls.append(x) or field_of(*x))
    return calls


def test_a_cached_field_equals_the_built_one(builds):
    ball = trimesh.creation.icosphere(3)
    built, cached = (Mesh((ball.vertices, ball.faces), resolution=8) for _ in range(2))
    assert len(builds) == 1 and built._field.spline is not None
    assert cached._field == built._field  # So the two share their kernels.
    assert_allclose(cached._field.inertia, built._field.inertia)


def test_another_mesh_option_or_code_builds_anew(builds, monkeypatch):
    Mesh(ARRAYS, resolution=0)
    Mesh(ARRAYS, resolution=0, scale=2.0)
    assert len(builds) == 1
    Mesh((2 * ARRAYS[0], ARRAYS[1]), resolution=0)
    Mesh(ARRAYS, resolution=0, inside=True)
    Mesh(ARRAYS)
    monkeypatch.setattr(_mesh_cache, "digest_of_files", lambda: "edited")
    Mesh(ARRAYS, resolution=0)
    assert len(builds) == 5


def test_a_file_is_known_by_its_contents(builds, tmp_path):
    sizes = []
    for name, scale in ("a.stl", 1.0), ("b.stl", 1.0), ("a.stl", 2.0):
        BOX.copy().apply_scale(scale).export(tmp_path / name)
        sizes.append(Mesh(tmp_path / name, resolution=0)._field.size)
    assert sizes == [3, 3, 6] and len(builds) == 2


def test_a_damaged_entry_is_built_again(builds):
    first = Mesh(ARRAYS, resolution=0)
    (entry,) = _cache.entries()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert Mesh(ARRAYS, resolution=0)._field == first._field and len(builds) == 2
