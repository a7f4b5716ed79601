"""Hand images to kernels without copying them: one table row of address and strides a face."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fastlm.core.levels import contrast_range
from fastlm.kernels.image.regions import grey_region, stretch
from fastlm.kernels.image.shrink import ADDRESS, MAX_WIDTH, MIN_WIDTH
from fastlm.kernels.runtime.jit import address_of

_CONTEXT = 2.6  # RMS radii on each side of a shape that a converted region covers
_DETAIL = 30  # a converted region keeps at least this many pixels to an RMS radius


class Sources(NamedTuple):
    """An (n, 8) int64 table for kernels, and the arrays that must outlive their use of it."""

    table: np.ndarray
    owners: Any

    def take(self, rows: Any) -> "Sources":
        return Sources(np.ascontiguousarray(self.table[rows]), self.owners)


def direct_row(image: np.ndarray) -> tuple[int, ...] | None:
    """Describe a validated image for the warp, or return None if it has to be converted."""
    shape, strides = image.shape, image.strides
    if image.dtype != np.uint8 or not MIN_WIDTH <= shape[1] <= MAX_WIDTH or strides[0] <= 0:
        return None
    if len(shape) == 2 or shape[2] == 1:
        readable = strides[1] == 1
    else:
        readable = strides[1] == shape[2] >= 3 and (strides[2] == 1 or strides[1:] == (3, -1))
    if not readable:
        return None
    address = address_of(image)
    if strides[1:] == (3, -1):  # image[..., ::-1] has the same grey as image
        address -= 2
    return address, shape[0], shape[1], strides[0], strides[1], 0, 0, 1


def converted_row(
    image: np.ndarray, region: Sequence[float], step: int
) -> tuple[tuple[int, ...], np.ndarray]:
    """Make an 8-bit grey copy of a region (x0, y0, x1, y1) shrunk by `step`, and describe it.

    Its own range, without hot pixels, is stretched to 0-255, so the image's range need not be
    known: descriptors don't depend on contrast.
    """
    height, width = image.shape[:2]
    # A power of two on an aligned grid gives the pixels that the warp would make itself.
    step = 1 << (max(min(step, height, width), 1).bit_length() - 1)
    left = int(min(max(region[0], 0), width - step)) // (16 * step) * (16 * step)
    top = int(min(max(region[1], 0), height - step)) // (16 * step) * (16 * step)
    right = int(min(max(region[2], left + step), left + MAX_WIDTH * step))
    bottom = int(max(region[3], top + step))
    part = image[top:bottom, left:right]
    if not part.dtype.isnative or part.dtype.char in "eg":  # Numba reads none of these
        part = part.astype(np.float32)
    part = np.atleast_3d(part).view()
    part.flags.writeable = False  # one build serves read-only and writable arrays
    grey = np.empty((part.shape[0] // step, part.shape[1] // step), np.float32)
    grey_region(part, step, grey)
    low, high = float(grey.min()), float(grey.max())
    if not np.isfinite(high - low):
        raise ValueError("the image holds NaN or infinite values")
    low, high = (0.0, 255.0) if image.dtype == np.uint8 else contrast_range(grey, low, high)
    pixels: np.ndarray = np.empty(grey.shape, np.uint8)
    stretch(grey.ravel(), low, 255 / max(high - low, 1e-30), pixels.ravel())
    if pixels.shape[1] < MIN_WIDTH:
        pixels = np.pad(pixels, ((0, 0), (0, MIN_WIDTH - pixels.shape[1])), mode="edge")
    return (pixels.ctypes.data, *pixels.shape, pixels.shape[1], 1, left, top, step), pixels


def sources_for(images: Sequence[np.ndarray], image_index: Any, shapes: np.ndarray) -> Sources:
    """Describe the validated image of each of the complex (n, N) shapes.

    8-bit images with packed pixels are read in place. Of any other, only the surroundings of each
    shape are converted.
    """
    described = [direct_row(image) for image in images]
    rows: list[Any] = [described[index] for index in np.asarray(image_index).tolist()]
    owners = list(images)
    if None in described:
        for face, index in enumerate(image_index):
            if rows[face] is None:
                centre, radius = complex(shapes[face].mean()), float(shapes[face].std())
                reach = max(_CONTEXT * radius, 1.5 * abs(shapes[face] - centre).max()) + 2
                x, y = centre.real, centre.imag
                region = x - reach, y - reach, x + reach, y + reach
                rows[face], pixels = converted_row(images[index], region, int(radius / _DETAIL))
                owners.append(pixels)
    table = np.fromiter(chain.from_iterable(rows), np.int64, 8 * len(rows))
    return Sources(table.reshape(-1, 8), owners)


def sources_of_stack(stack: np.ndarray) -> Sources:
    """Describe each image of an (n, h, w) uint8 array with packed rows."""
    table = np.tile(np.array(direct_row(stack[0]), np.int64), (len(stack), 1))
    table[:, ADDRESS] += np.arange(len(stack)) * stack.strides[0]
    return Sources(table, stack)
