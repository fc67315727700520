"""Kernels and fields on disk. A damaged or unwritable cache costs time, never correctness."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

__all__ = ["LIMIT", "cached", "entries", "folder", "read", "write"]

LIMIT = 256 * 2**20  # bytes; the entries used longest ago go first
_DIGEST = hashlib.sha256().digest_size


def folder() -> Path:
    named = os.environ.get("SOROMOX_CACHE_DIR")
    return Path(named or platformdirs.user_cache_dir("faster-soromox"))


def entries() -> list[Path]:
    return list(folder().glob("*.kernel"))


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    data = read(key)
    if data is None:
        write(key, data := build())
    return data


def read(key: str) -> bytes | None:
    path = folder() / f"{key}.kernel"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST] == _checksum(key, stored[_DIGEST:]):
            with contextlib.suppress(OSError):
                path.touch()
            return stored[_DIGEST:]
    return None


def write(key: str, data: bytes) -> None:
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        # With the same suffix, so that what a killed process leaves behind is evicted in time.
        with tempfile.NamedTemporaryFile(dir=folder(), suffix=".kernel", delete=False) as file:
            file.write(_checksum(key, data) + data)
        os.replace(file.name, folder() / f"{key}.kernel")
        _evict()


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def _evict() -> None:
    newest_first = sorted(((path.stat(), path) for path in entries()), key=lambda e: -e[0].st_mtime)
    total = 0
    for status, path in newest_first:
        total += status.st_size
        if total > LIMIT:
            path.unlink(missing_ok=True)
