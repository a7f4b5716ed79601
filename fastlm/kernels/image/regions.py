"""Read part of an array that the warp cannot read in place, whatever its dtype and strides."""

from typing import Any

import numpy as np

from fastlm.kernels.runtime.jit import gate, inlined, kernel
from fastlm.kernels.runtime.simd import prefetch


@inlined
def _grey(row: np.ndarray, x: int, green: int, blue: int) -> Any:
    at = np.uint64(x)
    middle = np.float32(row[at, np.uint64(green)])
    return np.float32(row[at, 0]) + np.float32(row[at, np.uint64(blue)]) + middle + middle


@gate
def grey_region(image: np.ndarray, step: int, grey: np.ndarray) -> None:
    """Fill `grey` with the (h, w, c) image shrunk by a power of two, by at most 4x4 taps."""
    green, blue = (1, 2) if image.shape[2] >= 3 else (0, 0)
    taps = min(step, 4)
    gap = max((step // taps - 1) | 1, 1)  # odd, so that stripes cancel
    first = (step - (taps - 1) * gap) // 2
    share = np.float32(0.25 / (taps * taps))
    # Distances in elements: the rows to come are fetched while these are added.
    ahead, across = (
        2 * step * image.strides[0] // image.itemsize,
        image.strides[1] // image.itemsize,
    )
    for y in range(grey.shape[0]):
        out = grey[y]
        out[:] = 0
        for down in range(taps):
            row = image[y * step + first + down * gap]
            if taps == 1:
                for x in range(out.size):
                    prefetch(row, ahead + x * across)
                    out[x] = _grey(row, x, green, blue) * share
                continue
            for right in range(first, first + taps * gap, 2 * gap):
                for x in range(out.size):
                    at = x * step + right
                    prefetch(row, ahead + at * across)
                    pair = _grey(row, at, green, blue) + _grey(row, at + gap, green, blue)
                    out[x] += pair * share


@kernel
def stretch(grey: np.ndarray, black: float, gain: float, pixels: np.ndarray) -> None:
    """Round the finite `(grey - black) * gain` to the nearest of 0-255. Both arrays are flat."""
    first, factor = np.float32(black), np.float32(gain)
    for at in range(grey.size):
        level = (grey[at] - first) * factor + np.float32(0.5)
        pixels[at] = np.int32(min(max(level, np.float32(0)), np.float32(255)))
