"""LSSA's local maps (Eq. 9), their costs (Eq. 11), and the map of a new point (Eq. 14).

A neighbourhood X lists its midpoint first. With W = I + size * e0 e0', Eq. 9 inverts Y Y', where
Y = X sqrt(W). Two orthogonalisations give Y = Q L V with orthonormal columns in Q and rows in V,
so no matrix is larger than the neighbourhood, and the condition number is never squared.
"""

import numpy as np

from fastlm.kernels.runtime.jit import inner, parallel

Array = np.ndarray
_NEGLIGIBLE = 1e-18  # a squared length, relative to the longest


@inner
def _dot(rows: Array, first: int, second: int, length: int) -> float:
    result = 0.0
    for column in range(length):
        result += rows[first, column] * rows[second, column]
    return result


@inner
def _orthonormalise(rows: Array, count: int, length: int) -> int:
    """Run pivoted Gram-Schmidt and return the rank. Columns past `length` are carried along."""
    floor = 0.0
    for rank in range(min(count, length)):
        pivot, longest = rank, 0.0
        for row in range(rank, count):
            squared = _dot(rows, row, row, length)
            if squared > longest:
                pivot, longest = row, squared
        if longest <= floor:
            return rank
        floor = max(floor, longest * _NEGLIGIBLE)
        scale = 1 / np.sqrt(longest)
        for column in range(rows.shape[1]):
            value = rows[pivot, column]
            rows[pivot, column] = rows[rank, column]
            rows[rank, column] = value * scale
        for row in range(rank + 1, count):
            overlap = _dot(rows, row, rank, length)
            for column in range(rows.shape[1]):
                rows[row, column] -= overlap * rows[rank, column]
    return min(count, length)


@inner
def _factor(points: Array, members: Array, offset: Array, spans: Array, factor: Array) -> int:
    """Fill the first rows of `factor` with [V | inverse(L) Q' offset], and return the rank.

    The first column is divided by sqrt(W[0, 0]), as every use needs.
    """
    size, dimensions = spans.shape
    root = np.sqrt(size + 1.0)
    for member in range(size):
        for axis in range(dimensions):
            spans[member, axis] = points[members[member], axis] * (1.0 if member else root)
    rank = _orthonormalise(spans, size, dimensions)
    for row in range(rank):
        for member in range(size):
            overlap = 0.0
            for axis in range(dimensions):
                overlap += spans[row, axis] * points[members[member], axis]
            factor[row, member] = overlap
        factor[row, 0] *= root
        overlap = 0.0
        for axis in range(dimensions):
            overlap += spans[row, axis] * offset[axis]
        factor[row, size] = overlap
    rank = _orthonormalise(factor, rank, size)
    for row in range(rank):
        factor[row, 0] /= root
    return rank


@parallel(grain=512)
def local_costs(start: int, stop: int, points: Array, neighbourhoods: Array, costs: Array) -> None:
    """Write (I - A)(I - A)' + (I - B)(I - B)' of each neighbourhood to (n, size, size) costs."""
    size = neighbourhoods.shape[1]
    spans, factor = np.empty((size, points.shape[1])), np.empty((size, size + 1))
    for item in range(start, stop):
        rank = _factor(points, neighbourhoods[item], points[item], spans, factor)
        # [A B] is a least-squares fit of [I I], so the sum equals 2 I - [A B] [A B]'.
        for first in range(size):
            for second in range(first + 1):
                cost = 2.0 * (first == second)
                for row in range(rank):
                    midpoint = factor[row, 0]
                    cost -= (factor[row, first] + midpoint) * (factor[row, second] + midpoint)
                costs[item, first, second] = costs[item, second, first] = cost


@inner
def map_point(
    points: Array,
    embedding: Array,
    members: Array,
    offset: Array,
    spans: Array,
    factor: Array,
    image: Array,
) -> None:
    """Write the image of the point that lies at `offset` from the midpoint of `members`.

    `spans` (size, dimensions) and `factor` (size, size + 1) are float64 scratch.
    """
    size = len(members)
    rank = _factor(points, members, offset, spans, factor)
    for axis in range(len(image)):
        image[axis] = embedding[members[0], axis]
    for member in range(size):
        share = 0.0
        for row in range(rank):
            share += (factor[row, member] + factor[row, 0]) * factor[row, size]
        for axis in range(len(image)):
            image[axis] += share * embedding[members[member], axis]


@parallel(grain=512)
def map_points(
    start: int,
    stop: int,
    points: Array,
    embedding: Array,
    neighbourhoods: Array,
    offsets: Array,
    images: Array,
) -> None:
    """Run `map_point` for each row of `neighbourhoods`, `offsets` and `images`."""
    size = neighbourhoods.shape[1]
    spans, factor = np.empty((size, points.shape[1])), np.empty((size, size + 1))
    for item in range(start, stop):
        members = neighbourhoods[item]
        map_point(points, embedding, members, offsets[item], spans, factor, images[item])
