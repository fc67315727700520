"""Writing a file so that a failure leaves the one that was there before as it was."""

import contextlib
import io
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from typing import BinaryIO

__all__ = ["is_stream", "replacing"]


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether it is a pipe, a device, or a name for a file that is open already."""
    if re.fullmatch(r"/dev/std(out|err)|(/dev|/proc/\w+)/fd/\d+", os.path.abspath(path)):
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file beside `path`, which takes its place if the block ends without an error.

    A stream keeps its place, and is sent the content at that moment.
    """
    if is_stream(path):
        yield (content := io.BytesIO())
        with open(path, "ab") as stream:
            stream.write(content.getbuffer())
        return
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
