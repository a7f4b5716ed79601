"""Cut the search of an image into tiles, at every size of face."""

import functools
import math
from typing import Any

import numpy as np

from fastlm.core.boxes import MAX_COORDINATE
from fastlm.core.checks import check_number
from fastlm.kernels.network.detection import HALO, PITCH, SCAN_FACE, TILE_SIDE

LEVEL_RATIO = 2**0.5  # between the face sizes of neighbouring levels
SMALLEST_FACE = 16  # pixels
_FIRST_LEVEL = 1.2  # in minimum sizes
_LARGEST_LEVEL = 1.7  # in shorter sides of the image, so that a close-up may overflow it
_INSET = 0.2  # of a face's size: how near the edge its centre may lie


def default_min_size(height: int, width: int) -> float:
    """Return 48 pixels at 640x480, and in proportion to the root of the shorter side."""
    return max(48 * math.sqrt(min(height, width) / 480), SMALLEST_FACE)


def checked_min_size(min_size: Any) -> float:
    check_number("min_size", min_size, SMALLEST_FACE, int(MAX_COORDINATE), "number of pixels")
    return float(min_size)


def _runs(first: int, stop: int) -> list[tuple[int, int]]:
    """Split a range of windows evenly into the starts and lengths of tiles."""
    count = -(-(stop - first) // TILE_SIDE)
    edges = [first + (stop - first) * index // max(count, 1) for index in range(count + 1)]
    return [(edges[index], edges[index + 1] - edges[index]) for index in range(count)]


@functools.lru_cache(256)
def plan_tiles(height: int, width: int, min_size: float, part: int, n_parts: int) -> np.ndarray:
    """Return the (n, 6) tiles of one part of a search. They are cached: don't change them."""
    levels, size = [], _FIRST_LEVEL * min_size
    while size <= _LARGEST_LEVEL * min(height, width):
        pitch = size * PITCH / SCAN_FACE
        columns, rows = (int((side - 2 * _INSET * size) / pitch) + 2 for side in (width, height))
        levels.append((size, pitch, columns, rows, (columns + HALO) * (rows + HALO)))
        size *= LEVEL_RATIO
    # The parts share out the rows of all levels, laid end to end.
    total, done, tiles = sum(level[-1] for level in levels), 0, []
    for size, pitch, columns, rows, cost in levels:
        first, stop = (
            min(max(round((total * index / n_parts - done) / cost * rows), 0), rows)
            for index in (part, part + 1)
        )
        left, top = (width - 1 - (columns - 1) * pitch) / 2, (height - 1 - (rows - 1) * pitch) / 2
        tiles += [
            (size, 0, left + x * pitch, top + y * pitch, across, down)
            for y, down in _runs(first, stop)
            for x, across in _runs(0, columns)
        ]
        done += cost
    table = np.array(tiles, np.float64).reshape(-1, 6)
    # Threads take equal runs of tiles, so mix the large with the small.
    return table[np.argsort(np.arange(len(table)) * 0.618 % 1)]
