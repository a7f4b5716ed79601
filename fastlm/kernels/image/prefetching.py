"""Pull the next faces' pixels into the cache, a little at a time, while these are computed.

A queue is an int64 array: how many regions wait, the column reached in the last of them, and
then each region's address, row stride, row length and number of rows.
"""

import numpy as np

from fastlm.kernels.image.shrink import (
    ADDRESS,
    HEIGHT,
    PIXEL_BYTES,
    ROW_BYTES,
    WIDTH,
    Region,
    overlap,
)
from fastlm.kernels.runtime.jit import inner
from fastlm.kernels.runtime.simd import array_at, prefetch

QUEUE_SIZE = 2 + 4 * 4
_AT_ONCE = 640  # bytes: more than memory can deliver between two calls would stall


@inner
def want(queue: np.ndarray, source: np.ndarray, region: Region) -> None:
    """Add a region of a source to a queue that has room."""
    left, _, width = overlap(region[0], region[2], source[WIDTH])
    top, _, height = overlap(region[1], region[3], source[HEIGHT])
    at = 2 + 4 * queue[0]
    queue[at] = source[ADDRESS] + top * source[ROW_BYTES] + left * source[PIXEL_BYTES]
    queue[at + 1], queue[at + 2] = source[ROW_BYTES], width * source[PIXEL_BYTES]
    queue[at + 3] = height
    queue[0] += 1
    queue[1] = 0


@inner
def fetch_some(queue: np.ndarray) -> None:
    """Ask for the next few cache lines of the regions that wait."""
    if queue[0] > 0:
        at = 4 * queue[0] - 2
        row, stop = array_at(queue[at], queue[at + 2], np.uint8), queue[at + 2] + 63
        for column in range(queue[1], min(queue[1] + _AT_ONCE, stop), 64):
            prefetch(row, column)
        queue[1] += _AT_ONCE
        if queue[1] >= stop:
            queue[1] = 0
            queue[at] += queue[at + 1]
            queue[at + 3] -= 1
            queue[0] -= queue[at + 3] <= 0
