"""Reading `.npz` files as people save them, and refusing all others by name."""

import io
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from soromox._base.npz import NpzFile


@pytest.fixture
def path(tmp_path):
    folder = tmp_path / "mesures é 测试"
    folder.mkdir()
    return folder / "arm.npz"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("dtype", [float, np.float32, int, np.uint8, ">f8"])
def test_any_real_array_loads(path, save, dtype):
    matrix = np.asfortranarray(np.arange(6).reshape(2, 3).astype(dtype))
    save(path, matrix=matrix, length=np.array(2, dtype), robot_name="bras", note=np.bytes_("x"))
    for file in (NpzFile(path), NpzFile(str(path))):
        assert sorted(file) == ["length", "matrix", "note", "robot_name"] and len(file) == 4
        assert_array_equal(file.numbers("newer_name", "matrix", ndim=2), matrix)
        assert file.numbers("length", ndim=1).tolist() == [2]
        assert [file.text(key) for key in ("robot_name", "note", "absent")] == ["bras", "x", None]


def test_missing_keys_are_listed(path):
    np.savez(path, mass=1.0)
    with pytest.raises(KeyError, match="arm.npz' lacks `length`, `radius`"):
        NpzFile(path).require("length", "mass", "radius")
    with pytest.raises(KeyError, match="`new` or `old`"):
        NpzFile(path).numbers("new", "old")


def test_pickles_are_never_loaded_and_do_no_harm_as_extra_keys(path, tmp_path):
    class MarksItsLoading:
        def __reduce__(self):
            return (tmp_path / "loaded").touch, ()

    np.savez(path, mass=1.0, notes=np.array([MarksItsLoading()]))
    assert NpzFile(path).numbers("mass") == 1
    with pytest.raises(ValueError, match="arm.npz.*`notes`.*pickle"):
        NpzFile(path)["notes"]
    assert not (tmp_path / "loaded").exists()


def test_the_wrong_kind_of_entry_is_named(path):
    np.savez(path, mass="heavy", phase=1j, version=[1, 2])
    file = NpzFile(path)
    for read, key in ((file.numbers, "mass"), (file.numbers, "phase"), (file.text, "version")):
        with pytest.raises(ValueError, match=f"`{key}` in .*arm.npz"):
            read(key)


def test_foreign_files_name_themselves(path):
    npy, other_zip = io.BytesIO(), io.BytesIO()
    np.save(npy, np.ones(3))
    with zipfile.ZipFile(other_zip, "w") as archive:
        archive.writestr("sheet.xml", "<a/>")
    for content in (b"", b"length,mass\n1,2\n", npy.getvalue(), other_zip.getvalue()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="arm.npz' is not an .npz archive"):
            NpzFile(path)
    with pytest.raises(FileNotFoundError, match="other.npz"):
        NpzFile(path.with_name("other.npz"))
    with pytest.raises(TypeError, match="`path`"):
        NpzFile(3)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damage_never_yields_other_numbers(path, save):
    """Cut the file at, or flip a bit of, every byte: it loads unchanged or names itself."""
    mass = np.array([1.5, 2.5, 3.5])
    save(path, mass=mass)
    whole = path.read_bytes()
    for i in range(len(whole)):
        flipped = whole[:i] + bytes([whole[i] ^ 1 << i % 8]) + whole[i + 1 :]
        for content in (whole[:i], flipped):
            path.write_bytes(content)
            try:
                loaded = NpzFile(path).numbers("mass")
            except (ValueError, KeyError) as error:
                assert "arm.npz" in str(error)
            else:
                assert_array_equal(loaded, mass, strict=True)


def test_oversized_files_are_refused_before_they_are_unpacked(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mass.npy", b"")
        archive.infolist()[0].file_size = 257 * 2**20
    with pytest.raises(ValueError, match="arm.npz.*257 MB.*256 MB"):
        NpzFile(path)

    header = io.BytesIO()
    layout = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, layout)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mass.npy", header.getvalue())
    with pytest.raises(ValueError, match="arm.npz.*too short"):
        NpzFile(path)["mass"]
