"""The optional libraries: PyAV for files and streams, OpenCV for local cameras and windows."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


def pyav() -> Any:
    """Import PyAV, or say how to get it."""
    if sys.platform == "linux" and "av" not in sys.modules:
        # Both wheels bundle X11 libraries of the same names. With PyAV's, OpenCV's windows hang.
        with suppress(ImportError):
            opencv()
    try:
        import av
    except ModuleNotFoundError:
        raise ImportError("this needs the extra fastlm[video]: pip install av") from None
    return av


def opencv() -> Any:
    """Import OpenCV, or say how to get it."""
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
