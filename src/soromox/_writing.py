"""Writing a file so that a failure leaves the one that was there before as it was."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from typing import BinaryIO

__all__ = ["replacing"]


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file beside `path`, which takes its place if the block ends without an error."""
    path = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(path), f".soromox-{uuid.uuid4().hex}")
    try:
        with open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        os.replace(draft, path)
    except OSError as error:
        if error.filename not in (None, draft):  # It concerns another file.
            raise
        raise OSError(error.errno, error.strerror or str(error), path) from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)
