"""OpenCV's YuNet as a `detector=`, for small faces and profiles."""

import os
import threading
from pathlib import Path
from typing import Any

import numpy as np

from fastlm.core.geometry import box_overlaps
from fastlm.io.images import as_rgb8
from fastlm.io.video import quiet_opencv

# YuNet misses faces above about 800 px, so it also searches ever smaller copies of a photo.
_SHRINK = 4
_LARGE = 320  # pixels: a face above this is taken from the next copy, if only that one finds it


class YuNet:
    """Finds faces with `cv2.FaceDetectorYN`. Pass it to `Model.align` as `detector`.

    Parameters
    ----------
    path : path
        YuNet's ONNX file, from the OpenCV model zoo.
    threshold : float
        The least score of a face, from 0 to 1.
    """

    def __init__(self, path: str | os.PathLike[str], threshold: float = 0.8) -> None:
        if not 0 < threshold < 1:
            raise ValueError(f"threshold must lie between 0 and 1, not {threshold}")
        self.path, self.threshold = path, threshold
        self._lock = threading.Lock()  # OpenCV's detector keeps the size of the image as state
        with quiet_opencv() as cv2:
            model = np.frombuffer(Path(path).read_bytes(), np.uint8)
            no_config = np.empty(0, np.uint8)
            try:
                create = cv2.FaceDetectorYN.create
                self._network = create("onnx", model, no_config, (32, 32), threshold)
                self(np.zeros((64, 64), np.uint8))
            except cv2.error as error:
                raise ValueError(f"{path} is not a YuNet model that this OpenCV can run") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return YuNet, (self.path, self.threshold)

    def __call__(self, image: Any) -> np.ndarray:
        """Return the (n, 4) float32 boxes x0, y0, x1, y1 of the faces in an RGB image."""
        import cv2

        return self._at_every_size(cv2.cvtColor(as_rgb8(image), cv2.COLOR_RGB2BGR))

    def _at_every_size(self, bgr: np.ndarray) -> np.ndarray:
        import cv2

        boxes = self._detect(bgr)
        if min(bgr.shape[:2]) <= 1.5 * _LARGE:
            return boxes
        smaller = cv2.resize(
            bgr, None, fx=1 / _SHRINK, fy=1 / _SHRINK, interpolation=cv2.INTER_AREA
        )
        large = self._at_every_size(smaller) * _SHRINK
        large = large[(large[:, 2:] - large[:, :2]).max(1) > _LARGE]
        large = large[box_overlaps(large, boxes).max(1, initial=0) < 0.6]
        # A box on only part of such a face gives way to the whole.
        return np.concatenate([large, boxes[box_overlaps(boxes, large).max(1, initial=0) < 0.15]])

    def _detect(self, bgr: np.ndarray) -> np.ndarray:
        with self._lock:
            self._network.setInputSize(bgr.shape[1::-1])
            found: Any = self._network.detect(bgr)[1]
        if found is None:
            return np.empty((0, 4), np.float32)
        boxes = np.concatenate([found[:, :2], found[:, :2] + found[:, 2:4]], 1)
        return boxes[np.isfinite(boxes).all(1) & (boxes[:, 2:] > boxes[:, :2]).all(1)]
