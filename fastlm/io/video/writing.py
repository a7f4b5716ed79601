"""Write video files, through PyAV."""

import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from fastlm.io.atomic import put_in_place
from fastlm.io.images import as_rgb8
from fastlm.io.video.libraries import pyav

# Unlike H.264 as players know it, both take odd widths and heights.
CODECS = {".mp4": "mpeg4", ".mov": "mpeg4", ".mkv": "mpeg4", ".avi": "mjpeg"}
_TICKS = 60_000  # a second; MPEG-4 allows 65,535
_AVI_ERROR = 0.005  # seconds by which a frame may miss its time


@contextmanager
def write_video(path: str | os.PathLike[str], fps: float) -> Iterator[Callable[..., None]]:
    """Give a function `write(image, time=None)` that adds an image to a silent video.

    Images are scaled to the size of the first. One without a time in seconds comes 1 / `fps` after
    the last. The file replaces `path` only when the block ends without an error.
    """
    suffix, target = Path(path).suffix.lower(), Path(os.path.realpath(path))
    if suffix not in CODECS:
        raise ValueError(f"{path}: a video's name must end in one of {', '.join(CODECS)}")
    if not 1e-3 <= fps < 1e5:
        raise ValueError(f"fps must be from 0.001 to 100,000, not {fps}")
    av, rate = pyav(), Fraction(float(fps)).limit_denominator(1001)
    with tempfile.TemporaryDirectory(prefix=".fastlm", dir=target.parent) as folder:
        # An AVI's rate depends on all its times, so its frames wait in a .mov.
        temporary = os.path.join(folder, "video" + suffix.replace(".avi", ".mov"))
        encoder = _Encoder(av.open(temporary, "w"), CODECS[suffix], rate, os.fspath(path))
        try:
            yield encoder.write
            if not encoder.ticks:
                return
            with _explained(path):
                encoder.finish()
                if suffix == ".avi":
                    temporary = _as_avi(temporary, np.array(encoder.ticks) / _TICKS, rate)
        finally:
            with suppress(av.FFmpegError):
                encoder.container.close()
        with suppress(OSError):  # a new file, or a file system without permissions
            shutil.copymode(target, temporary)
        put_in_place(temporary, target)


@contextmanager
def _explained(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except pyav().FFmpegError as error:
        raise OSError(f"{path} could not be written in full: {error.strerror}") from None


class _Encoder:
    def __init__(self, container: Any, codec: str, rate: Fraction, name: str) -> None:
        self.container, self._name, self._interval = container, name, float(1 / rate)
        self._stream = container.add_stream(codec, rate, time_base=Fraction(1, _TICKS))
        self._codec = self._stream.codec_context
        self._codec.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        self._codec.qmin = self._codec.qmax = 3  # a steady quality, whatever the size and rate
        self._reformatter = pyav().video.reformatter.VideoReformatter()
        self._time = -self._interval
        self.ticks: list[int] = []

    def write(self, image: Any, time: float | None = None) -> None:
        time = self._time + self._interval if time is None else float(time)
        if not (math.isfinite(time) and time >= 0):
            raise ValueError(f"time must be a finite number of seconds from 0 up, not {time}")
        av, codec = pyav(), self._codec
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(as_rgb8(image)), format="rgb24")
        if not self.ticks:
            codec.width, codec.height = frame.width, frame.height
            try:
                codec.open()
            except av.FFmpegError:
                size = f"{frame.width}x{frame.height}"
                raise OSError(f"{self._name}: {codec.name} cannot encode {size}") from None
        frame = self._reformatter.reformat(
            frame, codec.width, codec.height, codec.pix_fmt, dst_colorspace="ITU601"
        )
        earliest = self.ticks[-1] + _TICKS // 1000 if self.ticks else 0  # Matroska counts in ms
        frame.pts, frame.time_base = max(round(time * _TICKS), earliest), Fraction(1, _TICKS)
        self._time = time
        self.ticks.append(frame.pts)
        with _explained(self._name):
            self._encode(frame)

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = round(self._interval * _TICKS)  # it counts for the last frame
            self.container.mux(packet)

    def finish(self) -> None:
        self._encode(None)
        self.container.close()


def _as_avi(path: str, times: np.ndarray, rate: Fraction) -> str:
    """Copy a video into an AVI, at the least multiple of its rate that has a slot for each time.

    An AVI has no times, but a slot may stay empty.
    """
    av, step = pyav(), rate
    while True:
        slots = np.rint(times * float(rate)).astype(int)
        if abs(slots / float(rate) - times).max() <= _AVI_ERROR and np.diff(slots).all():
            break
        rate += step
    with av.open(path) as source, av.open(path + ".avi", "w") as copy:
        old = source.streams.video[0].codec_context
        stream = copy.add_mux_stream(old.name, rate, width=old.width, height=old.height)
        stream.time_base = 1 / rate
        for slot, packet in zip(slots.tolist(), source.demux(), strict=False):
            packet.stream, packet.time_base = stream, 1 / rate
            packet.pts, packet.dts, packet.duration = slot, slot, 1
            copy.mux(packet)
    return path + ".avi"
