"""Decode recorded video, through PyAV."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastlm.io.video.libraries import pyav
from fastlm.io.video.truncation import is_cut_short


class DamagedVideoError(OSError):
    """A video is cut short, or has frames that cannot be decoded."""


def usable_fps(stated: Any) -> float:
    """Return a source's own frame rate, or the usual one if it states none."""
    return float(stated) if stated and 0 < stated < 1e5 else 30.0


def picture_stream(container: Any, name: str) -> Any:
    """Return a container's main video stream, or close it and raise."""
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        container.close()
        raise OSError(f"{name} holds no video that FFmpeg can decode")
    return stream


class Upright:
    """Turns decoded frames into RGB arrays, rotated and mirrored as a player would show them."""

    def __init__(self) -> None:
        self._reformatter = pyav().video.reformatter.VideoReformatter()
        self._rotation = None
        self._matrix: np.ndarray = np.eye(2)

    def __call__(self, frame: Any) -> np.ndarray:
        if frame.rotation != self._rotation:  # the angle alone takes a mirror for a half turn
            stored = frame.side_data.get("DISPLAYMATRIX")
            matrix = np.eye(3) if stored is None else np.frombuffer(bytes(stored), np.int32)
            self._rotation, self._matrix = frame.rotation, matrix.reshape(3, 3)[:2, :2]
        image = self._reformatter.reformat(frame, format="rgb24").to_ndarray()
        (a, b), (c, d) = self._matrix  # (x, y) is shown at (ax + cy, bx + dy)
        if abs(b) > abs(a):
            image, a, d = image.swapaxes(0, 1), c, b
        # A copy, because an RGB codec predicts the next frame from this very buffer.
        return image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1].copy()


class Recording:
    """Every frame of a video that has an end, with its time. `name` is for messages."""

    def __init__(self, container: Any, name: str) -> None:
        self._container, self._name = container, name
        self._stream = stream = picture_stream(container, name)
        stream.codec_context.thread_type = "AUTO"
        self.fps = usable_fps(stream.average_rate or stream.guessed_rate)
        count = stream.frames or round((container.duration or 0) / 1e6 * self.fps)
        self.n_frames: int | None = count if 0 < count < 1e9 else None
        self.close = container.close
        self._reached = 0.0  # seconds, in any stream
        self._frames = self._timed_frames()  # a second loop goes on where the first stopped

    def __iter__(self) -> Iterator[tuple[np.ndarray, float]]:
        return self._frames

    def _timed_frames(self) -> Iterator[tuple[np.ndarray, float]]:
        upright, count, time, damaged = Upright(), 0, -np.inf, False
        tick = float(self._stream.time_base)
        is_avi = self._container.format.name == "avi"  # it has no times but those of its slots
        for frame in self._decode():
            if frame is None:
                damaged |= count > 0  # a broadcast's recording starts between key frames
                continue
            stamp = frame.dts if is_avi else frame.pts
            if stamp is not None and stamp * tick > time:
                time = stamp * tick
            else:  # raw streams have no times
                time = time + 1 / self.fps if count else 0.0
            count, damaged = count + 1, damaged or frame.is_corrupt
            yield upright(frame), time
        if not count:
            raise _unreadable(self._name)
        if damaged or is_cut_short(self._container, self._stream, self._reached):
            raise DamagedVideoError(
                f"{self._name} is cut short or damaged: {count:,} frames could be read;"
                " copy or download it again"
            )

    def _decode(self) -> Iterator[Any]:
        """Yield each frame, and None for each fault."""
        errors, partial = pyav().FFmpegError, False
        try:
            for packet in self._container.demux():  # the cut may lie in the sound
                if packet.size:
                    partial = packet.is_corrupt  # before the end, it may be a harmless splice
                    end = ((packet.pts or 0) + (packet.duration or 0)) * float(packet.time_base)
                    self._reached = max(self._reached, end)
                    if packet.stream_index == self._stream.index:
                        yield from self._frames_in(packet)
        except errors:
            partial = True
        yield from self._frames_in(None)
        if partial:
            yield None

    def _frames_in(self, packet: Any) -> list[Any]:
        try:
            return self._stream.decode(packet)
        except pyav().FFmpegError:
            return [None]


def open_file(path: str) -> Recording:
    """Open a video file."""
    av = pyav()
    try:
        container = av.open(os.path.abspath(path))  # FFmpeg reads "name:rest" as a protocol
    except av.FFmpegError:
        raise _unreadable(path) from None
    return Recording(container, path)


def _unreadable(name: str) -> OSError:
    return OSError(f"{name} is damaged, or is not a video that FFmpeg can decode")
