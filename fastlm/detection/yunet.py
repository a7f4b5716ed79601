"""OpenCV's YuNet as a `detector=`, for small faces and profiles."""

import os
import threading
from pathlib import Path
from typing import Any

import numpy as np

from fastlm.io.images import as_rgb8
from fastlm.io.video import quiet_opencv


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
        self._arguments = path, threshold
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
        return YuNet, self._arguments

    def __call__(self, image: Any) -> np.ndarray:
        """Return the (n, 4) float32 boxes x0, y0, x1, y1 of the faces in an RGB image."""
        import cv2

        bgr = cv2.cvtColor(as_rgb8(image), cv2.COLOR_RGB2BGR)
        with self._lock:
            self._network.setInputSize(bgr.shape[1::-1])
            found: Any = self._network.detect(bgr)[1]
        if found is None:
            return np.empty((0, 4), np.float32)
        boxes = np.concatenate([found[:, :2], found[:, :2] + found[:, 2:4]], 1)
        return boxes[np.isfinite(boxes).all(1) & (boxes[:, 2:] > boxes[:, :2]).all(1)]
