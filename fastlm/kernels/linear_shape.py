"""Robust, weighted fits of a similarity and of a linear shape model.

Shapes are (2, N) float64, x above y. A basis is (2 N, WIDTH) float32 with orthonormal or zero
columns; its first `POSE` columns span the similarity transforms of the mean shape.
"""

import numpy as np

from fastlm.kernels.jit import inner
from fastlm.kernels.rows import WIDTH, add_times, dot, get_row, set_row, times, zero_row

Array = np.ndarray
POSE = 4
_OUTLIER = 12.0  # a squared residual of this many variances halves a point's weight
_FAR = 1e4  # keeps float32 finite for points that look nothing like the shape
_RIDGE = 1e-4  # keeps float32 factors sound when most points are hidden


@inner
def fit_pose(
    shape: Array, points: Array, weights: Array, squares: Array
) -> tuple[complex, complex]:
    """Return `a`, `b` that bring `a * shape + b` nearest to the points; write squared residuals."""
    mass = u = v = x = y = 0.0
    for i in range(len(weights)):
        mass += weights[i]
        u += weights[i] * shape[0, i]
        v += weights[i] * shape[1, i]
        x += weights[i] * points[0, i]
        y += weights[i] * points[1, i]
    u, v, x, y = u / mass, v / mass, x / mass, y / mass
    spread = cosine = sine = 0.0
    for i in range(len(weights)):
        du, dv, dx, dy = shape[0, i] - u, shape[1, i] - v, points[0, i] - x, points[1, i] - y
        spread += weights[i] * (du * du + dv * dv)
        cosine += weights[i] * (du * dx + dv * dy)
        sine += weights[i] * (du * dy - dv * dx)
    cosine, sine = cosine / max(spread, 1e-20 * mass), sine / max(spread, 1e-20 * mass)
    if abs(cosine) + abs(sine) < 1e-30:  # callers divide by `a`
        cosine = 1e-30
    x, y = x - cosine * u + sine * v, y - sine * u - cosine * v
    for i in range(len(weights)):
        dx = points[0, i] - (cosine * shape[0, i] - sine * shape[1, i] + x)
        dy = points[1, i] - (sine * shape[0, i] + cosine * shape[1, i] + y)
        squares[i] = dx * dx + dy * dy
    return complex(cosine, sine), complex(x, y)


@inner
def median_variance(squares: Array, weights: Array) -> float:
    """Estimate the variance along one axis from the weighted median of squared 2-D residuals."""
    half, high = 0.0, 1e-60
    for i in range(len(weights)):
        half += weights[i] / 2
        high += squares[i] * (weights[i] > 0)
    low = high * 1e-16
    for _ in range(10):
        middle, below = np.sqrt(low * high), 0.0
        for i in range(len(weights)):
            below += weights[i] if squares[i] <= middle else 0.0
        low, high = (middle, high) if below <= half else (low, middle)
    return np.sqrt(low * high) / np.log(4.0)


@inner
def discount(squares: Array, variance: float, confidences: Array, weights: Array) -> None:
    """Write weights that stay near the confidences for inliers, and fall fast beyond."""
    scale = 1 / (_OUTLIER * variance)
    for i in range(len(weights)):
        ratio = min(squares[i] * scale, 1e30)
        weights[i] = confidences[i] / (1 + ratio * ratio)


@inner
def normal_equations(
    basis: Array,
    mean: Array,
    points: Array,
    weights: Array,
    a: complex,
    b: complex,
    scaled: Array,
    system: Array,
) -> None:
    """Write the weighted Gram matrix to `system`, and the right-hand side to its extra last row."""
    count = len(weights)
    inverse = a.conjugate() * (1 / (a.real * a.real + a.imag * a.imag))
    right = zero = zero_row()
    mass = 0.0
    for i in range(count):
        point = (complex(points[0, i], points[1, i]) - b) * inverse
        offset = (point - complex(mean[0, i], mean[1, i])) * weights[i]
        across, down = get_row(basis, i), get_row(basis, count + i)
        right = add_times(right, across, max(min(offset.real, _FAR), -_FAR))
        right = add_times(right, down, max(min(offset.imag, _FAR), -_FAR))
        weight = weights[i] if weights[i] > 1e-15 else 0.0  # subnormal products are slow
        set_row(scaled, i, times(across, weight))
        set_row(scaled, count + i, times(down, weight))
        mass += weight
    set_row(system, WIDTH, right)
    for row in range(0, WIDTH, 4):
        first = second = third = fourth = zero
        for i in range(2 * count):
            values = get_row(scaled, i)
            first = add_times(first, values, basis[i, row])
            second = add_times(second, values, basis[i, row + 1])
            third = add_times(third, values, basis[i, row + 2])
            fourth = add_times(fourth, values, basis[i, row + 3])
        set_row(system, row, first)
        set_row(system, row + 1, second)
        set_row(system, row + 2, third)
        set_row(system, row + 3, fourth)
    for row in range(WIDTH):
        system[row, row] += _RIDGE * mass / count + 1e-15


@inner
def factorise(system: Array, precisions: Array, variance: float, factor: Array) -> None:
    """Write the Cholesky factor R of `Gram + variance * diag(precisions)`, and `R'^-1 right` below.

    What lies under R's diagonal is left undefined.
    """
    for row in range(WIDTH):
        values, right = get_row(system, row), system[WIDTH, row]
        for above in range(row):
            values = add_times(values, get_row(factor, above), -factor[above, row])
            right -= factor[WIDTH, above] * factor[above, row]
        set_row(factor, row, values)
        pivot = max(factor[row, row], 1e-6 * system[row, row]) + variance * precisions[row]
        scale = 1 / np.sqrt(pivot)
        set_row(factor, row, times(values, scale))
        factor[row, row], factor[WIDTH, row] = pivot * scale, right * scale


@inner
def solve(factor: Array, limits: Array, code: Array) -> None:
    """Write the non-rigid part of the solution, clipped to plus or minus `limits`."""
    set_row(code, 0, zero_row())
    for row in range(WIDTH - 1, POSE - 1, -1):
        right = factor[WIDTH, row]
        for column in range(row + 1, WIDTH):
            right -= factor[row, column] * code[column]
        code[row] = right / factor[row, row]
    for row in range(WIDTH):
        code[row] = max(min(code[row], limits[row]), -limits[row])


@inner
def decode(basis: Array, mean: Array, code: Array, shape: Array) -> None:
    """Write `mean + basis @ code`."""
    values, count = get_row(code, 0), mean.shape[1]
    for axis in range(2):
        for i in range(count):
            change = dot(get_row(basis, axis * count + i), values)
            shape[axis, i] = mean[axis, i] + change
