"""Videos and GIFs, through the ffmpeg that `imageio-ffmpeg` ships."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from soromox._base.checks import check_type
from soromox._base.extras import require
from soromox._base.writing import replacing
from soromox.rendering._base import Image
from soromox.rendering._config import VideoEncodingConfig

__all__ = ["Video"]

_SUFFIXES = (".gif", ".mp4", ".mov", ".mkv", ".avi")
# One palette for the whole GIF, without dithering, so that only what moves is stored again.
_PALETTE = "palettegen=max_colors=128"
_WITH_PALETTE = "paletteuse=dither=none:diff_mode=rectangle"
_LOSSLESS = ("-c:v", "qtrle")  # It stores only the runs of pixels that change, and is quick.
_GIF_RATE = 50  # frames a second; players slow down a GIF that is any faster
_EVEN_SIZE = "pad=ceil(iw/2)*2:ceil(ih/2)*2:color=white"


class Video:
    """A file to be written. Making one checks its arguments, before any frame is drawn."""

    def __init__(self, path: str | os.PathLike[str], config: VideoEncodingConfig) -> None:
        check_type("video_config", config, VideoEncodingConfig)
        if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in _SUFFIXES:
            raise ValueError(
                f"`record_path` must be a path that ends in one of {_SUFFIXES}; got {path!r}."
            )
        require("plot", "imageio_ffmpeg")
        self.path, self.config = Path(path).resolve(), config

    def record(self, draw: Callable[[int], Image], count: int, fps: float) -> None:
        """Encode `draw(k)` for k up to `count`. A failure leaves any older file as it was."""
        from tqdm.auto import tqdm

        self.path.parent.mkdir(parents=True, exist_ok=True)
        first = draw(0)
        height, width, _ = first.shape
        source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps:.6g} -i -".split()
        numbers = tqdm(range(count), desc=self.path.name, unit="frame")
        frames = (draw(k) if k else first for k in numbers)
        with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
            draft = Path(folder, "draft" + self.path.suffix)
            if self.path.suffix.lower() == ".gif":
                # The palette needs all frames, so they wait in a file and not in memory.
                kept, palette = Path(folder, "frames.mov"), Path(folder, "palette.png")
                rate = f"fps={min(fps, _GIF_RATE):.6g}"
                self._run_ffmpeg([*source, "-vf", rate, *_LOSSLESS, kept], frames)
                self._run_ffmpeg(["-i", kept, "-vf", _PALETTE, palette])
                self._run_ffmpeg(["-i", kept, "-i", palette, "-lavfi", _WITH_PALETTE, draft])
            else:
                self._run_ffmpeg([*source, *self._encoding(), draft], frames)
            with draft.open("rb") as encoded, replacing(self.path) as file:
                shutil.copyfileobj(encoded, file)

    def _run_ffmpeg(self, arguments: list, frames: Iterable[Image] = ()) -> None:
        from imageio_ffmpeg import get_ffmpeg_exe

        command = [get_ffmpeg_exe(), "-v", "error", *arguments]
        with tempfile.TemporaryFile() as log:
            with (
                contextlib.suppress(BrokenPipeError),  # ffmpeg gave up, and its log says why
                subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log) as ffmpeg,
            ):
                assert ffmpeg.stdin is not None
                for frame in frames:
                    ffmpeg.stdin.write(frame.tobytes())
            if ffmpeg.wait():
                log.seek(0)
                raise RuntimeError(
                    f"ffmpeg could not write {self.path}: {log.read().decode(errors='replace')}"
                )

    def _encoding(self) -> list[str]:
        c = self.config
        options = {
            "-vf": _EVEN_SIZE,
            "-c:v": c.codec,
            "-pix_fmt": c.pix_fmt,
            "-preset": c.preset,
            "-crf": c.crf,
        }
        return [str(word) for option in options.items() if option[1] is not None for word in option]
