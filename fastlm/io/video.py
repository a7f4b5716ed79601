"""Video files, cameras and windows, through OpenCV. Frames are (h, w, 3) uint8 RGB."""

import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from fastlm.io.images import as_rgb8

CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}
_USUAL_FPS = 30.0


def opencv() -> Any:
    """Import OpenCV, or say how to get it."""
    # FFmpeg would print its own lines beside each of our errors.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    try:
        import cv2
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError):
            raise ImportError(
                "this needs the extra fastlm[video]: pip install opencv-python"
            ) from None
        raise ImportError(
            f"OpenCV cannot load ({error}); install that library, or on a server replace"
            " opencv-python with opencv-python-headless"
        ) from None
    return cv2


@contextmanager
def quiet_opencv() -> Iterator[Any]:
    """Keep each backend that fails from saying so."""
    cv2 = opencv()
    log = getattr(cv2.utils, "logging", cv2)  # OpenCV 4 had these at the top
    previous = log.setLogLevel(0)
    try:
        yield cv2
    finally:
        log.setLogLevel(previous)


class CameraError(OSError):
    """A camera gives no picture, or has stopped giving one."""


class Frame(NamedTuple):
    """An (h, w, 3) uint8 RGB image, and its time in seconds from the start."""

    image: np.ndarray
    time: float


class Video:
    """A video file or a camera. Use it in a `with` block, and iterate for each `Frame`.

    Parameters
    ----------
    source : path or camera number
        Digits that name no file are a camera's number.

    Attributes
    ----------
    live : bool
        Whether it is a camera.
    fps : float
    n_frames : int or None
        The file's own estimate.
    """

    def __init__(self, source: str | int | os.PathLike[str]) -> None:
        if isinstance(source, str) and source.isdecimal() and not os.path.isfile(source):
            source = int(source)
        self._source = source
        self.live = isinstance(source, int) or Path(source).is_char_device()
        if isinstance(source, int):
            if not 0 <= source < 100:  # OpenCV reads hundreds as a backend
                raise ValueError(f"a camera's number must be from 0 to 99, not {source}")
        else:
            open(source, "rb").close()  # for the system's own account of what is wrong
            source = os.path.abspath(source)  # FFmpeg reads "name:rest" as a protocol
        with quiet_opencv() as cv2:
            self._capture = cv2.VideoCapture(source)
        if not self._capture.isOpened():
            raise self._fault()
        fps, count = map(self._capture.get, (cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_COUNT))
        self.fps: float = fps if 0 < fps < 1e5 else _USUAL_FPS
        self.n_frames = int(count) if 0 < count < 1e9 and not self.live else None

    def _fault(self) -> OSError:
        if self.live:
            return CameraError(
                f"camera {self._source} gives no picture; connect it, allow access to it and close"
                " other programs that use it, or give a video file"
            )
        return OSError(f"{self._source} is damaged, or is not a video that OpenCV can decode")

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, *_: object) -> None:
        self._capture.release()

    def __iter__(self) -> Iterator[Frame]:
        cv2 = opencv()
        count, time, start = 0, -1 / self.fps, 0.0
        while (image := self._capture.read()[1]) is not None:
            if self.live:
                start = start if count else monotonic()
                time = monotonic() - start
            else:
                stamp = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                time = stamp if stamp > time else time + 1 / self.fps  # raw streams have none
            count += 1
            yield Frame(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), time)
        if self.live or not count:
            raise self._fault()
        if self.n_frames and max(count, time * self.fps) < 0.95 * self.n_frames - 3:
            logging.getLogger("fastlm").warning(
                f"{self._source} ended after {count} of about {self.n_frames} frames;"
                " it may be damaged"
            )


def _as_bgr(image: Any) -> np.ndarray:
    cv2 = opencv()
    return cv2.cvtColor(as_rgb8(image), cv2.COLOR_RGB2BGR)


@contextmanager
def write_video(path: str | os.PathLike[str], fps: float) -> Iterator[Callable[[Any], None]]:
    """Give a function that adds an image to a silent video, scaled to the size of the first.

    The file replaces `path` only when the block ends without an error.
    """
    suffix, target = Path(path).suffix.lower(), Path(os.path.realpath(path))
    if suffix not in CODECS:
        raise ValueError(f"{path}: a video's name must end in one of {', '.join(CODECS)}")
    cv2 = opencv()
    writer, size, count = cv2.VideoWriter(), (0, 0), 0
    incomplete = OSError(f"{path} could not be written in full; is the disk full?")

    def write(image: Any) -> None:
        nonlocal size, count
        frame = _as_bgr(image)
        if not count:
            size = frame.shape[1], frame.shape[0]
            with quiet_opencv():
                writer.open(temporary, cv2.VideoWriter.fourcc(*CODECS[suffix]), fps, size)
            if not writer.isOpened():
                raise OSError(f"{path}: OpenCV cannot encode {size[0]}x{size[1]} at {fps:g} fps")
        if frame.shape[1::-1] != size:  # OpenCV would drop it
            frame = cv2.resize(frame, size)
        with quiet_opencv():
            if writer.write(frame) is False:  # OpenCV 4 returns None either way
                raise incomplete
        count += 1

    with tempfile.TemporaryDirectory(prefix=".fastlm", dir=target.parent) as folder:
        temporary = os.path.join(folder, f"video{suffix}")
        try:
            yield write
        finally:
            writer.release()
        if count:
            if _count_packets(temporary) < count:  # closing can fail silently too
                raise incomplete
            os.replace(temporary, target)


def _count_packets(path: str) -> int:
    with quiet_opencv() as cv2:
        capture = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1])  # undecoded
        count = sum(iter(capture.grab, False))
        capture.release()
    return count


@contextmanager
def _display() -> Iterator[None]:
    """Let another process try the display first, because Qt aborts when it finds none.

    That process stays meanwhile: an X server resets when its last client leaves.
    """
    if sys.platform != "linux":
        yield
        return
    trial = "import cv2, sys; cv2.namedWindow('fastlm trial'); print(flush=True); sys.stdin.read()"
    with Popen([sys.executable, "-c", trial], stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as process:
        if not (process.stdout and process.stdout.readline()):
            raise OSError(
                "there is no display for a window; write to a file, or set DISPLAY to a running"
                " X server"
            )
        yield


class Window:
    """A window that shows images. Use it in a `with` block.

    Attributes
    ----------
    closed : bool
        Whether the user has closed it, or pressed Q or Escape.
    """

    def __init__(self, title: str = "fastlm") -> None:
        self._cv2 = cv2 = opencv()
        if not cv2.currentUIFramework():
            raise ImportError(
                "this OpenCV has no windows; write to a file, or replace opencv-python-headless"
                " with opencv-python"
            )
        self._title, self.closed = title, False
        self._origin: float | None = None
        with _display():
            cv2.namedWindow(title, cv2.WINDOW_NORMAL | cv2.WINDOW_GUI_NORMAL)

    def __enter__(self) -> "Window":
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(self._cv2.error):  # the user may have closed it
            self._cv2.destroyWindow(self._title)
            self._cv2.waitKey(1)

    def show(self, image: Any, time: float) -> str:
        """Show the frame for a time in seconds, no faster than life. Return a pressed key or ""."""
        cv2, frame = self._cv2, _as_bgr(image)
        if self._origin is None:
            height, width = frame.shape[:2]
            scale = min(1, 1280 / width, 800 / height)
            cv2.resizeWindow(self._title, round(width * scale), round(height * scale))
        cv2.imshow(self._title, frame)
        now = monotonic()
        # After a delay the video goes on from there, and doesn't race to catch up.
        self._origin = now - time if self._origin is None else max(self._origin, now - time)
        code = cv2.waitKey(max(1, int(1000 * (self._origin + time - now))))
        key = chr(code & 255).lower() if code > 0 else ""
        try:
            gone = cv2.getWindowProperty(self._title, cv2.WND_PROP_VISIBLE) == 0
        except cv2.error:  # Qt has shut down with its last window
            gone = True
        self.closed = gone or key in ("q", "\x1b")
        return key
