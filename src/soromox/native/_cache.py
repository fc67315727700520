"""Compiled objects on disk. A damaged or unwritable cache costs time, never correctness."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

__all__ = ["cached"]

_LIMIT = 256 * 2**20  # bytes; the entries used longest ago go first
_DIGEST = hashlib.sha256().digest_size


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    folder = Path(
        os.environ.get("SOROMOX_CACHE_DIR") or platformdirs.user_cache_dir("faster-soromox")
    )
    path, checksum = (
        folder / f"{key}.kernel",
        lambda data: hashlib.sha256(key.encode() + data).digest(),
    )
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST] == checksum(stored[_DIGEST:]):
            with contextlib.suppress(OSError):
                path.touch()
            return stored[_DIGEST:]
    data = build()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # With the same suffix, so that what a killed process leaves behind is evicted in time.
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".kernel", delete=False) as file:
            file.write(checksum(data) + data)
        os.replace(file.name, path)
        _evict(folder)
    return data


def _evict(folder: Path) -> None:
    entries = sorted(
        ((path.stat(), path) for path in folder.glob("*.kernel")), key=lambda e: -e[0].st_mtime
    )
    total = 0
    for status, path in entries:
        total += status.st_size
        if total > _LIMIT:
            path.unlink(missing_ok=True)
