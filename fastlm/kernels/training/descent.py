"""One step of AdamW or of Muon, as one call: many small ones would queue for the GIL."""

import numpy as np
import scipy.linalg  # noqa: F401  # `np.dot` uses its BLAS, which a thread limit must find loaded

from fastlm.kernels.runtime.jit import kernel

MOMENTUM, MEMORY = 0.9, 0.99


@kernel
def adam_step(
    weights: np.ndarray,
    gradient: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    rate: float,
    decay: float,
) -> None:
    """Update flat float32 weights and their two moments in place."""
    step, keep = np.float32(rate), np.float32(1 - rate * decay)
    for index in range(weights.size):
        slope = gradient[index] + np.float32(1e-15)  # keeps the moments of dead units normal
        first[index] += np.float32(1 - MOMENTUM) * (slope - first[index])
        second[index] += np.float32(1 - MEMORY) * (slope * slope - second[index])
        move = first[index] / (np.sqrt(second[index]) + np.float32(1e-9))
        weights[index] = weights[index] * keep - step * move


@kernel
def _inverse_root(gram: np.ndarray) -> np.ndarray:
    """Return what brings a tall matrix's singular values near 1, from its Gram matrix.

    These are Muon's Newton-Schulz steps. Taken on the Gram matrix, they touch the tall one twice.
    """
    side, energy = len(gram), 0.0
    for value in gram.ravel():
        energy += np.float64(value) ** 2
    size = np.sqrt(energy) + 1e-30
    total, factor, spare = np.zeros_like(gram), np.empty_like(gram), np.empty_like(gram)
    for row in range(side):
        total[row, row] = size**-0.5
        for column in range(side):
            gram[row, column] *= np.float32(1 / size)
    for step in range(4):
        np.dot(gram, gram, factor)
        for row in range(side):
            for column in range(side):
                square = np.float32(2.0315) * factor[row, column]
                factor[row, column] = square - np.float32(4.775) * gram[row, column]
            factor[row, row] += np.float32(3.4445)
        total, spare = np.dot(total, factor, spare), total
        if step < 3:
            np.dot(np.dot(factor, gram, spare), factor, gram)
    return total


@kernel
def muon_step(
    weights: np.ndarray, gradient: np.ndarray, momentum: np.ndarray, rate: float, decay: float
) -> None:
    """Update C-ordered float32 (groups, n_in, n_out) weights and their momentum in place.

    The gradient is overwritten.
    """
    groups, n_in, n_out = weights.shape
    step, keep = np.float32(rate * 0.2 * max(n_in, n_out) ** 0.5), np.float32(1 - rate * decay)
    for group in range(groups):
        matrix = gradient[group]
        slopes, moving, values = matrix.ravel(), momentum[group].ravel(), weights[group].ravel()
        for index in range(slopes.size):
            moving[index] = np.float32(MOMENTUM) * moving[index] + slopes[index]
            slopes[index] += np.float32(MOMENTUM) * moving[index]
        if n_in < n_out:
            move = np.dot(_inverse_root(np.dot(matrix, matrix.T)), matrix).ravel()
        else:
            move = np.dot(matrix, _inverse_root(np.dot(matrix.T, matrix))).ravel()
        for index in range(values.size):
            values[index] = values[index] * keep - step * move[index]
