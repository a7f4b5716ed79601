"""Aligned crops for face recognition."""

import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFilter, ImageStat

from fastlm.core.boxes import check_points
from fastlm.core.checks import check_count
from fastlm.core.levels import eight_bit
from fastlm.faces.mesh import is_mesh, to_ibug68
from fastlm.faces.templates import template_for
from fastlm.io.images import as_array, check_channels, is_array
from fastlm.kernels.image.colour_crop import shrink_colour, warp_colour
from fastlm.markup import FACE68, Markup

MAX_SIZE, MAX_PADDING = 4096, 10
_MARGIN = 3  # patch pixels around a crop's footprint


class Crops(NamedTuple):
    """Aligned crops, one for each face.

    Attributes
    ----------
    images : (n, size, size, 3) uint8
        Beyond the photo they are black, or reflected for the template "ffhq".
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
    size: int | None,
    padding: float | None,
    channels: str,
    template_name: str | None,
) -> Crops:
    """Cut out the faces with these (n, landmarks, 2) points; see `Faces.crops`."""
    if size is not None:
        check_count("size", size, MAX_SIZE)
    template = template_for(template_name, markup, size)
    size = template.size if size is None else int(size)
    padding = template.padding if padding is None else padding
    if not -0.5 < padding <= MAX_PADDING:
        raise ValueError(f"padding must be above -0.5 and at most {MAX_PADDING}, not {padding}")
    check_channels(channels)
    check_points(points)
    if template.from_68 and is_mesh(markup):
        points, markup = to_ibug68(points, np.ones_like(points[..., 0]))[0], FACE68
    owners = image_index.tolist()
    if not isinstance(image, list | tuple) and getattr(image, "ndim", 0) != 4:
        if len(set(owners)) > 1:
            raise ValueError("these faces are from several images: pass the list of images")
        image, owners = [image], [0] * len(owners)
    if max(owners, default=-1) >= len(image):
        raise ValueError(f"a face is from image {max(owners)}, but the list holds {len(image)}")

    resample = _resample_reflected if template.reflects else _resample
    crops = Crops(np.empty((len(points), size, size, 3), np.uint8), np.empty((len(points), 2, 3)))
    shapes = np.ascontiguousarray(points, np.float64).view(np.complex128)[..., 0].tolist()
    for row, (shape, owner) in enumerate(zip(shapes, owners, strict=True)):
        if row == 0 or owner != owners[row - 1]:
            photo = as_array(image[owner])
        a, b = template.place(shape, markup, size, padding)
        if not 1e-9 < abs(a) < 1e9:
            raise ValueError(f"face {row} has its eyes, nose and mouth in one spot")
        crops.transforms[row] = (a.real, -a.imag, b.real), (a.imag, a.real, b.imag)
        order = channels if is_array(image[owner]) else "rgb"
        resample(photo, order, 1 / a, -b / a, crops.images[row])
        if order != channels:
            crops.images[row] = crops.images[row, ..., ::-1]
    return crops


def _resample(photo: np.ndarray, channels: str, a: complex, b: complex, crop: np.ndarray) -> None:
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
        region = photo[max(top, 0) : bottom, max(left, 0) : right]
        photo = eight_bit(region, channels, photo) if region.size else np.empty((0, 0, 3), np.uint8)
        left, top = min(left, 0), min(top, 0)
    rows = photo.reshape(len(photo), 3 * photo.shape[1])
    rows.flags.writeable = False  # one build serves read-only and writable arrays
    patch = np.zeros((2 * half + 1, 3 * (2 * half + 2)), np.uint8)
    shrink_colour(rows, left, top, step, patch)
    warp_colour(patch, a / step, b, crop.reshape(size, -1))


def _resample_reflected(
    photo: np.ndarray, channels: str, a: complex, b: complex, crop: np.ndarray
) -> None:
    """Like `_resample`, but continue the photo as FFHQ does: mirrored, blurred and fading out."""
    size = len(crop)
    side, centre = abs(a) * size, a * (size - 1) * (0.5 + 0.5j) + b
    reach = (abs(a.real) + abs(a.imag)) * size / 2 + max(round(0.1 * side), 3)
    middle = np.array([centre.imag, centre.real])
    wanted = np.array([np.floor(middle - reach), np.ceil(middle + reach)], int)
    present = wanted.clip(0, photo.shape[:2])
    (top, left), (bottom, right) = present.tolist()
    missing = abs(wanted - present).T
    if missing.max() <= round(0.1 * side) - 4 or top == bottom or left == right:
        return _resample(photo, channels, a, b, crop)
    step = max(int(abs(a)), 1)  # keeps the work in proportion to the crop
    region = Image.fromarray(eight_bit(photo[top:bottom, left:right], channels, photo))
    pads = np.ceil(missing.clip(max(round(0.3 * side), 1)) / step).astype(int)
    # The mirror stands on the photo's outermost pixel, which is near the edge of a block.
    mode: Any = "reflect" if step == 1 else "symmetric"
    pixels = np.pad(np.asarray(region.reduce(step)), [*pads.tolist(), (0, 0)], mode)
    picture = Image.fromarray(pixels)
    # 1 at the outer edge, 0 at the photo's, and negative within the photo.
    down, across = (
        1 - np.minimum(np.arange(length) / before, np.arange(length)[::-1] / after)
        for length, (before, after) in zip(pixels.shape, pads.tolist(), strict=False)
    )

    def blend(layer: Any, slope: float, offset: float) -> None:
        y, x = (np.uint8(255 * (slope * out + offset).clip(0, 1) + 0.5) for out in (down, across))
        picture.paste(layer, mask=Image.fromarray(np.maximum.outer(y, x)))

    blend(picture.filter(ImageFilter.GaussianBlur(0.02 * side / step)), 3, 1)
    blend(tuple(ImageStat.Stat(picture).median), 1, 0)
    origin = complex(left, top) + (step - 1) * (0.5 + 0.5j) - step * complex(*pads[::-1, 0])
    _resample(np.asarray(picture), channels, a / step, (b - origin) / step, crop)
