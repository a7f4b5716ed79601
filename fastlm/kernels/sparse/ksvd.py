"""The dictionary update of K-SVD, on a matrix of residuals that it keeps current."""

import numpy as np

from fastlm.kernels.runtime.jit import inner, kernel, parallel
from fastlm.kernels.runtime.simd import prefetch
from fastlm.kernels.sparse.omp import energy

_POWER_STEPS = 3
_AHEAD = 4  # users between a row's prefetch and its use


@inner
def _add(target: np.ndarray, weight: float, row: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] += weight * row[i]


@inner
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    result = first.dtype.type(0)
    for i in range(len(first)):
        result += first[i] * second[i]
    return result


@inner
def _normalise(row: np.ndarray) -> bool:
    """Scale a row to unit length, and say whether that was possible."""
    length = np.sqrt(energy(row))
    if length > 0:
        for i in range(len(row)):
            row[i] /= length
    return length > 0


@parallel(grain=1024)
def subtract_codes(
    start: int,
    stop: int,
    signals: np.ndarray,
    dictionary: np.ndarray,
    row_starts: np.ndarray,
    atoms: np.ndarray,
    values: np.ndarray,
    residuals: np.ndarray,
    energies: np.ndarray,
) -> None:
    """Write what CSR codes leave of each signal, and its squared length."""
    for row in range(start, stop):
        residual = residuals[row]
        for i in range(len(residual)):
            residual[i] = signals[row, i]
        for entry in range(row_starts[row], row_starts[row + 1]):
            _add(residual, -values[entry], dictionary[atoms[entry]])
        energies[row] = energy(residual)


@kernel
def update_atoms(
    dictionary: np.ndarray,
    column_starts: np.ndarray,
    users: np.ndarray,
    values: np.ndarray,
    residuals: np.ndarray,
    relaxation: float,
) -> None:
    """Refit each unit atom in turn, with its weights, to the residuals of the signals that use it.

    The codes are CSC. One power iteration from the old atom stands for the rank-one SVD.
    `relaxation` multiplies the atom's step: below 2, the error cannot rise.
    """
    real, dimension = dictionary.dtype.type, dictionary.shape[1]
    new = np.empty(dimension, dictionary.dtype)
    for atom in range(len(dictionary)):
        old, first, end = dictionary[atom], column_starts[atom], column_starts[atom + 1]
        usage = energy(values[first:end])
        if usage == 0:
            continue
        rate = relaxation / usage
        for i in range(dimension):
            new[i] = old[i]
        for entry in range(first, end):
            coming = np.intp(users[min(entry + _AHEAD, len(users) - 1)]) * dimension
            for i in range(0, min(dimension, 256), 64 // new.itemsize):
                prefetch(residuals, coming + i)
            _add(new, real(values[entry] * rate), residuals[users[entry]])
        if not _normalise(new):
            continue
        overlap = _dot(old, new)
        for entry in range(first, end):
            residual, before = residuals[users[entry]], values[entry]
            after = _dot(residual, new) + before * overlap
            for i in range(dimension):
                residual[i] += before * old[i] - after * new[i]
        for i in range(dimension):
            old[i] = new[i]


@kernel
def main_direction(residuals: np.ndarray, users: np.ndarray, direction: np.ndarray) -> float:
    """Turn a unit vector toward the users' first principal axis; return the energy along it."""
    pulled = np.empty_like(direction)
    along = 0.0
    for _ in range(_POWER_STEPS):
        pulled[:] = 0
        along = 0.0
        for user in users:
            weight = _dot(direction, residuals[user])
            along += weight * weight
            _add(pulled, weight, residuals[user])
        if along == 0:
            break
        for i in range(len(direction)):
            direction[i] = pulled[i] / along  # or its squared length could overflow
        _normalise(direction)
    return along
