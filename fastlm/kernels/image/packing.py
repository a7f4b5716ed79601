"""Turn the four bytes that Pillow keeps for a colour pixel into three."""

import numpy as np

from fastlm.kernels.runtime.jit import kernel
from fastlm.kernels.runtime.simd import load, shuffler, store

_colours_first = shuffler(sorted(range(64), key=lambda lane: lane % 4 == 3))


@kernel
def pack_colours(pixels: np.ndarray) -> None:
    """Drop every fourth of a row of bytes, in place. Its last quarter is left over."""
    whole = pixels.size // 64
    for block in range(whole):
        values = load(pixels, 64 * block, 64)
        store(pixels, 48 * block, _colours_first(values, values))
    for at in range(48 * whole, pixels.size // 4 * 3):
        pixels[at] = pixels[at + at // 3]
