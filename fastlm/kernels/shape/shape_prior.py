"""Algorithm 1 of the LSSA paper and its rivals, for a batch of shapes.

A shape's code is its WIDTH coefficients in the basis of `linear_shape`.
"""

import numpy as np

from fastlm.kernels.runtime.jit import inner, parallel
from fastlm.kernels.runtime.rows import WIDTH, add_times, get_row, set_row, zero_row
from fastlm.kernels.shape.linear_shape import (
    POSE,
    decode,
    discount,
    factorise,
    fit_pose,
    median_variance,
    solve,
    weigh_basis,
    weigh_offsets,
)
from fastlm.kernels.shape.local_maps import map_point
from fastlm.kernels.shape.nearest import TILE, scan
from fastlm.kernels.sparse.lasso import descend

Array = np.ndarray
# Where the basis of the l1 fit comes from; LINEAR has no l1 fit.
LINEAR, ADJACENT, ALL_SHAPES, ALL_IMAGES = range(4)
_LINEAR_ROUNDS = 3
_GAUSSIAN_SHARE = 0.6  # how much of the Gaussian prior stays in the l1 fit
_DETAIL = 0.2  # the share of the modes' variance that is allowed around the l1 fit
_TOLERANCE = 0.01
_LEAST_VARIANCE = 1e-6  # in the mean shape's frame


@inner
def _read(given: Array, trust: Array, points: Array, confidences: Array) -> float:
    """Copy a shape, scale a typical confidence to 1, and return the effective number of points."""
    mass = energy = 0.0
    for i in range(len(trust)):
        mass += trust[i]
        energy += np.float64(trust[i]) ** 2
    for i in range(len(trust)):
        points[0, i], points[1, i] = given[i, 0], given[i, 1]
        confidences[i] = trust[i] * (mass / energy)
    return mass * mass / energy


@inner
def _gather(neighbourhoods: Array, adjacent: Array, seen: Array, chosen: Array) -> int:
    """List each member of the adjacent neighbourhoods once, and return their number."""
    count = 0
    for member in range(neighbourhoods.shape[1]):
        for midpoint in adjacent:
            chosen[count] = exemplar = neighbourhoods[midpoint, member]
            count += 1 - seen[exemplar]
            seen[exemplar] = 1
    for place in range(count):
        seen[chosen[place]] = 0
    return count


@inner
def _whiten(factor: Array, exemplars: Array, chosen: Array, columns: Array, atoms: Array) -> None:
    """Multiply codes by R. Leaving out its pose rows minimises over the similarity."""
    for column in range(POSE, WIDTH):
        set_row(columns, column, zero_row())
        for row in range(POSE, column + 1):
            columns[column, row] = factor[row, column]
    for place in range(0, len(chosen), 2):
        following = min(place + 1, len(chosen) - 1)
        first = second = zero_row()
        for column in range(POSE, WIDTH):
            values = get_row(columns, column)
            first = add_times(first, values, exemplars[chosen[place], column])
            second = add_times(second, values, exemplars[chosen[following], column])
        set_row(atoms, place, first)
        set_row(atoms, following, second)


@parallel(grain=4)
def fit_shapes(
    start: int,
    stop: int,
    given: Array,
    trust: Array,
    noise: float,
    robust: bool,
    strategy: int,
    n_adjacent: int,
    sparsity: float,
    mean: Array,
    basis: Array,
    precisions: Array,
    limits: Array,
    exemplars: Array,
    exemplar_tiles: Array,
    neighbourhoods: Array,
    embedding: Array,
    embedding_tiles: Array,
) -> None:
    """Fit (n, N, 2) finite points in place, under (n, N) weights; a `noise` of 0 is estimated.

    Exemplars are codes with a constant in column 0, which makes the local maps affine.
    """
    n_points, (n_exemplars, size) = given.shape[1], neighbourhoods.shape
    room = 1 + ((n_adjacent + 1) * size if strategy == ADJACENT else n_exemplars)
    points, shape = np.empty((2, n_points)), np.empty((2, n_points))
    confidences, weights, squares = np.empty(n_points), np.empty(n_points), np.empty(n_points)
    spans, local_factor = np.empty((size, WIDTH)), np.empty((size, size + 1))
    scaled, atoms = np.empty((2 * n_points, WIDTH), np.float32), np.empty((room, WIDTH), np.float32)
    system = np.empty((WIDTH + 1, WIDTH), np.float32)
    factor = np.empty((WIDTH + 1, WIDTH), np.float32)
    columns = np.empty((WIDTH, WIDTH), np.float32)
    code, target = np.empty(WIDTH, np.float32), np.empty(WIDTH, np.float32)
    amounts = np.empty(room, np.float32)
    scratch = np.empty(room + n_exemplars + 2 * TILE, np.float32)
    chosen, active = np.empty(room, np.uint32), np.empty(room, np.uint32)
    adjacent, seen = np.empty(n_adjacent + 1, np.uint32), np.empty(n_exemplars, np.uint8)
    seen[:] = 0

    for item in range(start, stop):
        n_values = 2 * _read(given[item], trust[item], points, confidences)
        for i in range(n_points):
            weights[i], shape[0, i], shape[1, i] = confidences[i], 0, 0
        # Fitting one point, and then the rigid mean, sheds far outliers before they bend the shape.
        for step in range(4 if robust else 0):
            fit_pose(shape if step < 2 else mean, points, weights, squares)
            discount(squares, median_variance(squares, confidences), confidences, weights)

        a, b = fit_pose(mean, points, weights, squares)
        freedom, variance = float(POSE), 1.0
        for step in range(_LINEAR_ROUNDS):
            area = a.real * a.real + a.imag * a.imag
            variance = noise * noise
            if not noise or not step:
                unexplained = max(1 - freedom / n_values, 0.1)
                variance = max(variance, median_variance(squares, confidences) / area / unexplained)
            variance = min(max(variance, _LEAST_VARIANCE), 1e6)
            if robust:
                discount(squares, variance * area, confidences, weights)
            if robust or not step:
                weigh_basis(basis, weights, scaled, system)
            weigh_offsets(basis, mean, points, weights, a, b, system)
            factorise(system, precisions, variance, factor)
            solve(factor, limits, code)
            decode(basis, mean, code, shape)
            a, b = fit_pose(shape, points, weights, squares)
            freedom, share = float(POSE), n_values / (2 * n_points)
            for column in range(POSE, WIDTH):
                freedom += share / (share + variance * precisions[column])

        if strategy != LINEAR:
            if strategy != ALL_SHAPES:
                scan(exemplar_tiles, n_exemplars, code[POSE:], adjacent[:1], scratch)
                for column in range(WIDTH):
                    code[column] -= exemplars[adjacent[0], column]
                    target[column] = 0
                code[0] = 0
                members, image = neighbourhoods[adjacent[0]], target[: embedding.shape[1]]
                map_point(exemplars, embedding, members, code, spans, local_factor, image)
            if strategy == ADJACENT:
                scan(embedding_tiles, n_exemplars, target, adjacent[1:], scratch)
                count = _gather(neighbourhoods, adjacent, seen, chosen)
            else:
                count = n_exemplars
                for place in range(count):
                    chosen[place] = place
            if strategy == ALL_IMAGES:
                for place in range(count):
                    for column in range(WIDTH):
                        inside = column < embedding.shape[1]
                        atoms[place, column] = embedding[place, column] if inside else 0
            else:
                factorise(system, precisions, _GAUSSIAN_SHARE * variance, factor)
                _whiten(factor, exemplars, chosen[:count], columns, atoms)
                for column in range(WIDTH):
                    target[column] = factor[WIDTH, column] if column >= POSE else 0
            penalty, rounds = sparsity * np.sqrt(variance), 2 if strategy == ADJACENT else 20
            descend(atoms, target, penalty, _TOLERANCE, rounds, amounts[:count], scratch, active)
            mixture = zero_row()
            for place in range(count):
                mixture = add_times(mixture, get_row(exemplars, chosen[place]), amounts[place])
            set_row(code, 0, mixture)
            code[0] = 0
            decode(basis, mean, code, shape)
            # A few exemplars can't express the fine detail of accurate points: add some back.
            weigh_offsets(basis, shape, points, weights, a, b, system)
            factorise(system, precisions, variance / _DETAIL, factor)
            solve(factor, limits, code)
            decode(basis, shape, code, shape)
            a, b = fit_pose(shape, points, weights, squares)

        for i in range(n_points):
            point = a * complex(shape[0, i], shape[1, i]) + b
            given[item, i, 0], given[item, i, 1] = point.real, point.imag
