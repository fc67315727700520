"""The one reader of `.npz` files: no pickles, bounded memory, and errors that name the file."""

import io
import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

__all__ = ["MAX_UNPACKED_BYTES", "NpzFile"]

MAX_UNPACKED_BYTES = 256 * 2**20

# What zipfile and NumPy raise on bytes that are not what their headers promise.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    SyntaxError,
    EOFError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


class NpzFile(Mapping[str, np.ndarray]):
    """The arrays of a file, each read when it is asked for, so extra keys may hold anything.

    A file that cannot be opened raises `OSError`, a damaged, foreign or oversized one
    `ValueError`, and a missing key `KeyError`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"`path` must be a str or a Path; got {type(path).__name__}.")
        self.path = os.fspath(path)
        with self._archive("is not an .npz archive, or is truncated") as archive:
            members = archive.infolist()
        self._members = {m.filename[:-4]: m for m in members if m.filename.endswith(".npy")}
        if members and not self._members:
            raise ValueError(f"'{self.path}' is not an .npz archive: it holds no NumPy arrays.")
        if (size := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
            raise ValueError(
                f"'{self.path}' unpacks to {size / 2**20:.0f} MB, above the limit of "
                f"{MAX_UNPACKED_BYTES // 2**20} MB. Save the parameters in a file of their own."
            )

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __contains__(self, key: object) -> bool:
        return key in self._members

    def __getitem__(self, key: str) -> np.ndarray:
        """The array as it was saved."""
        self.require(key)
        member = self._members[key]
        with self._archive(f"has an unreadable `{key}`") as archive, archive.open(member) as stream:
            return _parse(stream.read(member.file_size))  # reading to the end tests the checksum

    def require(self, *keys: str) -> None:
        """Raise a `KeyError` that lists those of `keys` that the file lacks."""
        if missing := [key for key in keys if key not in self]:
            raise KeyError(f"'{self.path}' lacks {', '.join(f'`{key}`' for key in missing)}.")

    def numbers(self, *spellings: str, ndim: int | None = None) -> np.ndarray:
        """The real array under the first of `spellings` that the file has.

        With `ndim`, a lone number gets that many axes, however it was saved.
        """
        key = next((key for key in spellings if key in self), None)
        if key is None:
            raise KeyError(f"'{self.path}' lacks {' or '.join(f'`{key}`' for key in spellings)}.")
        array = self[key]
        if array.dtype.kind not in "biuf":
            raise ValueError(f"`{key}` in '{self.path}' must hold real numbers; got {array.dtype}.")
        return array.reshape((1,) * ndim) if ndim is not None and array.size == 1 else array

    def text(self, key: str) -> str | None:
        """The string under `key`, or `None` if there is no such key."""
        if key not in self:
            return None
        array = self[key]
        if array.dtype.kind not in "SU" or array.size != 1:
            raise ValueError(
                f"`{key}` in '{self.path}' must be one string; "
                f"got {array.dtype} of shape {array.shape}."
            )
        value: Any = array.item()
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Put the file's name before any `ValueError` from checking what was read from it."""
        try:
            yield
        except ValueError as error:
            if self.path in str(error):
                raise
            raise ValueError(f"In '{self.path}': {error}") from error

    @contextmanager
    def _archive(self, fault: str) -> Iterator[zipfile.ZipFile]:
        with open(self.path, "rb") as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    yield archive
            except _DAMAGE as error:
                raise ValueError(f"'{self.path}' {fault}: {error}.") from error


def _parse(content: bytes) -> np.ndarray:
    """The array of a `.npy` file. NumPy allocates what the header says, so check that first."""
    npy, stream = np.lib.format, io.BytesIO(content)
    first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded")
    if math.prod(shape) * dtype.itemsize > len(content):
        raise ValueError(f"it is too short for its shape {shape}")
    return npy.read_array(io.BytesIO(content), allow_pickle=False)
