"""Read part of an array that the warp cannot read in place, whatever its dtype and strides."""

import numpy as np

from fastlm.kernels.jit import kernel


@kernel
def grey_region(image: np.ndarray, step: int, grey: np.ndarray) -> None:
    """Fill float32 `grey` with the (h, w, c) image shrunk by `step`, from up to 4x4 taps each."""
    green, blue = (1, 2) if image.shape[2] >= 3 else (0, 0)
    taps = min(step, 4)
    gap = max((step // taps - 1) | 1, 1)  # odd, so that stripes cancel
    first = (step - (taps - 1) * gap) // 2
    share = np.float32(0.25 / (taps * taps))
    for y in range(grey.shape[0]):
        out = grey[y]
        out[:] = 0
        for down in range(taps):
            row = image[y * step + first + down * gap]
            for right in range(taps):
                for x in range(out.size):
                    at = np.uint64(x * step + first + right * gap)
                    middle = np.float32(row[at, green])
                    sides = np.float32(row[at, 0]) + np.float32(row[at, blue])
                    out[x] += (sides + middle + middle) * share
