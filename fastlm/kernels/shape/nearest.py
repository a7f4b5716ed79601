"""Exact nearest neighbours by a scan of short float32 vectors."""

import numpy as np

from fastlm.kernels.runtime.jit import inner
from fastlm.kernels.runtime.simd import largest, load, minimum, splat, store, total, where_less

Array = np.ndarray
TILE = 64  # points that are measured at once
_GROUP = 16
_FAR = np.float32(3e38)


def tile(points: Array) -> Array:
    """Lay (n, d) points out as (tiles, d, TILE) for `scan`."""
    count, dimensions = -(-len(points) // TILE), points.shape[1]
    padded = np.full((count * TILE, dimensions), 1e15, np.float32)
    padded[: len(points)] = points
    return np.ascontiguousarray(padded.reshape(count, TILE, dimensions).transpose(0, 2, 1))


@inner
def scan(tiles: Array, count: int, query: Array, found: Array, scratch: Array) -> None:
    """Fill `found` with the nearest of `count` points, in order.

    `scratch` holds at least `count + 2 * TILE` floats.
    """
    dimensions, wanted = tiles.shape[1], len(found)
    least = splat(_FAR, TILE)
    for block in range(len(tiles)):
        distances = splat(np.float32(0), TILE)
        for axis in range(dimensions):
            difference = load(tiles, (block * dimensions + axis) * TILE, TILE) - query[axis]
            distances += difference * difference
        store(scratch, block * TILE, distances)
        least = minimum(least, distances)

    # If enough lanes' minima lie within a bound, so do all the wanted points, and few others.
    store(scratch, len(tiles) * TILE, least)
    bound, one, zero = _FAR, splat(np.float32(1), TILE), splat(np.float32(0), TILE)
    for lane in range(TILE):
        distance = scratch[len(tiles) * TILE + lane]
        within = total(where_less(splat(distance, TILE), least, zero, one))
        bound = min(bound, distance if within >= wanted else _FAR)

    found[:] = filled = 0
    for first in range(0, count, _GROUP):
        if largest(splat(bound, _GROUP) - load(scratch, first, _GROUP)) < 0:
            continue
        for point in range(first, min(first + _GROUP, count)):
            distance = scratch[point]
            if distance > bound or (filled == wanted and distance >= scratch[found[-1]]):
                continue
            place, filled = min(filled, wanted - 1), min(filled + 1, wanted)
            while place > 0 and scratch[found[place - 1]] > distance:
                found[place] = found[place - 1]
                place -= 1
            found[place] = point
