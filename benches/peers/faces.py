"""The 300-W test set and dlib's predictor, for the comparisons that use them."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

import fastlm
from fastlm.io.images import as_rgb8

DLIB_MODEL = os.environ.get("DLIB_MODEL", "/usr/share/dlib/shape_predictor_68_face_landmarks.dat")


def data_folder() -> Path:
    if "FASTLM_DATA" not in os.environ:
        raise SystemExit("set FASTLM_DATA to the folder of the data sets")
    return Path(os.environ["FASTLM_DATA"])


def read_test_set(boxes: str = "official", decode: bool = True) -> fastlm.Dataset:
    """Return the 689 faces, each in an RGB array of its own."""
    folder = data_folder() / "300w"
    data = fastlm.read_dataset(folder / "test", boxes=folder / f"test_boxes_{boxes}.csv")
    return (
        replace(data, images=[np.array(as_rgb8(path)) for path in data.images]) if decode else data
    )


def rectangles(boxes: np.ndarray) -> list:
    import dlib

    return [dlib.rectangle(*corners) for corners in boxes.round().astype(int).tolist()]


def dlib_call(data: fastlm.Dataset):
    """Return a function that runs dlib's 68-point predictor on every face."""
    import dlib

    predictor = dlib.shape_predictor(DLIB_MODEL)
    pairs = list(zip(data.images, rectangles(data.boxes), strict=True))
    return lambda: [predictor(*pair) for pair in pairs]
