"""Aligned crops for face recognition."""

import math
import os
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fastlm.boxes import MAX_COORDINATE
from fastlm.io.images import as_array, as_rgb8
from fastlm.kernels.colour_crop import shrink_colour, warp_colour
from fastlm.markup import Markup

# The eyes, nose tip and mouth corners in a 112x112 crop: InsightFace's utils/face_align.py.
ARCFACE = np.array(
    [
        38.2946 + 51.6963j,
        73.5318 + 51.5014j,
        56.0252 + 71.7366j,
        41.5493 + 92.3655j,
        70.7299 + 92.2041j,
    ]
)
MAX_SIZE, MAX_PADDING = 4096, 10
_MARGIN = 3  # patch pixels around a crop's footprint


class Crops(NamedTuple):
    """Aligned crops, one for each face.

    Attributes
    ----------
    images : (n, size, size, 3) uint8
        Black beyond the photo.
    transforms : (n, 2, 3) float64
        Each takes (x, y, 1) in the photo to (x, y) in the crop, as `cv2.warpAffine` expects.
    """

    images: np.ndarray
    transforms: np.ndarray


def aligned_crops(
    image: Any,
    points: np.ndarray,
    image_index: np.ndarray,
    markup: Markup,
    size: int,
    padding: float,
    channels: str,
) -> Crops:
    """Cut out the faces with these (n, landmarks, 2) points; see `Faces.crops`."""
    if markup.five_points is None:
        raise ValueError(
            f"aligned crops need eyes, a nose and a mouth, which the markup {markup.name!r} lacks"
        )
    if not isinstance(size, int | np.integer) or not 1 <= size <= MAX_SIZE:
        raise ValueError(f"size must be a whole number from 1 to {MAX_SIZE}, not {size!r}")
    if not -0.5 < padding <= MAX_PADDING:
        raise ValueError(f"padding must be above -0.5 and at most {MAX_PADDING}, not {padding}")
    if channels not in ("rgb", "bgr"):
        raise ValueError(f"channels must be 'rgb' or 'bgr', not {channels!r}")
    if not (abs(points) <= MAX_COORDINATE).all():
        raise ValueError(f"points must be finite, and within {MAX_COORDINATE:,.0f} pixels")
    owners = image_index.tolist()
    if not isinstance(image, list | tuple) and getattr(image, "ndim", 0) != 4:
        if len(set(owners)) > 1:
            raise ValueError("these faces are from several images: pass the list of images")
        image, owners = [image], [0] * len(owners)
    if max(owners, default=-1) >= len(image):
        raise ValueError(f"a face is from image {max(owners)}, but the list holds {len(image)}")

    template = ((ARCFACE / 112 + padding * (1 + 1j)) * (size / (1 + 2 * padding))).tolist()
    crops = Crops(np.empty((len(points), size, size, 3), np.uint8), np.empty((len(points), 2, 3)))
    shapes = np.ascontiguousarray(points, np.float64).view(np.complex128)[..., 0].tolist()
    for row, (shape, owner) in enumerate(zip(shapes, owners, strict=True)):
        if row == 0 or owner != owners[row - 1]:
            photo = as_array(image[owner])
        five = [sum(shape[index] for index in group) / len(group) for group in markup.five_points]
        a, b = _similarity(five, template)
        if not 1e-9 < abs(a) < 1e9:
            raise ValueError(f"face {row} has its eyes, nose and mouth in one spot")
        crops.transforms[row] = (a.real, -a.imag, b.real), (a.imag, a.real, b.imag)
        _resample(photo, 1 / a, -b / a, crops.images[row])
        if channels == "bgr" and isinstance(image[owner], str | os.PathLike | Image.Image):
            crops.images[row] = crops.images[row, ..., ::-1]
    return crops


def _similarity(source: list[complex], target: list[complex]) -> tuple[complex, complex]:
    """`fit_similarity` for a few points, where NumPy's overhead would cost as much as the crop."""
    centre = sum(source) / len(source)
    spread = sum(abs(z - centre) ** 2 for z in source)
    a = sum((z - centre).conjugate() * w for z, w in zip(source, target, strict=True))
    a = a / spread if spread else 0j
    return a, sum(target) / len(target) - a * centre


def _resample(photo: np.ndarray, a: complex, b: complex, crop: np.ndarray) -> None:
    """Fill the crop whose pixel z lies at `a * z + b` in the photo."""
    size = len(crop)
    # An even block cancels the finest stripes.
    step = 1 if abs(a) <= 2 else 2 * math.ceil(abs(a) / 4)
    centre = a * (size - 1) * (0.5 + 0.5j) + b
    half = math.ceil((abs(a.real) + abs(a.imag)) * size / 2 / step) + _MARGIN
    left, top = round(centre.real) - half * step, round(centre.imag) - half * step
    b = (b - complex(left, top) + 0.5 + 0.5j) / step - 0.5 - 0.5j
    if photo.dtype != np.uint8 or photo.shape[2:] != (3,) or not photo.flags.c_contiguous:
        bottom, right = (max(start + (2 * half + 1) * step, 0) for start in (top, left))
        photo = _converted(photo, photo[max(top, 0) : bottom, max(left, 0) : right])
        left, top = min(left, 0), min(top, 0)
    rows = photo.reshape(len(photo), 3 * photo.shape[1])
    rows.flags.writeable = False  # one build serves read-only and writable arrays
    patch = np.zeros((2 * half + 1, 3 * (2 * half + 2)), np.uint8)
    shrink_colour(rows, left, top, step, patch)
    warp_colour(patch, a / step, b, crop.reshape(size, -1))


def _converted(photo: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Return a region as packed 8-bit colour."""
    if not region.size:
        return np.empty((0, 0, 3), np.uint8)
    if photo.dtype == np.uint8:
        return np.ascontiguousarray(as_rgb8(region))
    # The range of values is guessed from the brightest: a dark face needs the photo's sample too.
    sample = photo[:: 1 + photo.shape[0] // 64, :: 1 + photo.shape[1] // 64]
    both = np.concatenate([part.reshape(-1, 1, *photo.shape[2:]) for part in (region, sample)])
    height, width = region.shape[:2]
    return np.ascontiguousarray(as_rgb8(both)[: height * width]).reshape(height, width, 3)
