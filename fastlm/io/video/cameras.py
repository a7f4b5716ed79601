"""Local cameras, through OpenCV, and network cameras, through PyAV."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic
from typing import Any

import numpy as np

from fastlm.io.video.decoding import Recording, Upright, picture_stream, usable_fps
from fastlm.io.video.libraries import opencv, pyav, quiet_opencv

TIMEOUT = 10.0  # seconds for a network camera to answer, and to send each picture
_SCHEMES = "http", "https", "rtsp", "rtsps"


class CameraError(OSError):
    """A camera gives no picture, or has stopped giving one."""


class LocalCamera:
    """The frames of a camera's number or device, with the clock's time."""

    def __init__(self, source: int | str) -> None:
        self._fault = CameraError(
            f"camera {source} gives no picture; connect it, allow access to it and close"
            " other programs that use it, or give a video file"
        )
        with quiet_opencv() as cv2:
            self._capture = cv2.VideoCapture(source)
        if not self._capture.isOpened():
            raise self._fault
        self.fps = usable_fps(self._capture.get(cv2.CAP_PROP_FPS))
        self.close = self._capture.release

    def __iter__(self) -> Iterator[tuple[np.ndarray, float]]:
        cv2 = opencv()
        while (image := self._capture.read()[1]) is not None:
            yield cv2.cvtColor(image, cv2.COLOR_BGR2RGB), monotonic()
        raise self._fault


class NetworkCamera:
    """The newest frame of a stream, with the time of its arrival.

    A thread takes frames as they come, so none queue up behind a slow reader.
    """

    def __init__(self, container: Any) -> None:
        stream = picture_stream(container, "the address")
        self.fps = usable_fps(stream.guessed_rate)
        self._newest: tuple[Any, float] | None = None
        self._changed = threading.Condition()
        self._ended = False
        self._thread = threading.Thread(target=self._receive, args=(container, stream), daemon=True)
        self._thread.start()

    def _receive(self, container: Any, stream: Any) -> None:
        errors, deadline = pyav().FFmpegError, monotonic() + TIMEOUT
        try:
            with container, suppress(errors):
                for packet in container.demux():  # sound alone must not keep it waiting
                    if self._ended or monotonic() > deadline:
                        break
                    with suppress(errors):  # a lost packet spoils a few frames only
                        for frame in packet.decode() if packet.stream is stream else ():
                            with self._changed:
                                self._newest = frame, monotonic()
                                self._changed.notify()
                            deadline = monotonic() + TIMEOUT
        finally:
            self._ended = True

    def __iter__(self) -> Iterator[tuple[np.ndarray, float]]:
        upright = Upright()
        while not self._ended or self._newest:
            with self._changed:
                if not self._newest:
                    self._changed.wait(0.1)  # on Windows, Ctrl-C doesn't end a wait
                newest, self._newest = self._newest, None
            if newest:
                yield upright(newest[0]), newest[1]
        raise CameraError("the network camera has stopped sending pictures; check its connection")

    def close(self) -> None:
        """Hang up. If the camera is silent, the thread does so at its time-out."""
        self._ended = True
        self._thread.join(1)


def open_address(address: str) -> NetworkCamera | Recording:
    """Connect to a camera, or to a file on a web server.

    No message repeats any of the address: cameras take passwords in the path and the query too.
    """
    scheme, _, rest = address.strip().partition("://")
    if (scheme := scheme.lower()) not in _SCHEMES:
        raise ValueError("there is no such file, and an address must start with http:// or rtsp://")
    av = pyav()
    options = {"analyzeduration": "100000"}  # µs; by default, frames queue for up to 5 s
    if scheme.startswith("rtsp"):
        options["rtsp_flags"] = "prefer_tcp"  # UDP loses packets, and firewalls drop it
    deadline = monotonic() + 0.9 * TIMEOUT  # RTSP reports a time-out as invalid data
    try:
        container = av.open(f"{scheme}://{rest}", container_options=options, timeout=TIMEOUT)
    except av.FFmpegError as error:
        cause = f"no answer in {TIMEOUT:g} s" if monotonic() >= deadline else error.strerror
    else:
        timed = container.duration and container.duration_estimation_method != "bitrate"
        if timed and (container.size or 0) > 0:  # it arrives faster than it plays: skip nothing
            return Recording(container, "the video at that address")
        return NetworkCamera(container)
    # Out here, the error holds no link to FFmpeg's, which names the address.
    raise CameraError(
        f"the network camera gives no picture ({cause}); check its address, user and password"
    )
