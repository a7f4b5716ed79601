"""Orthogonal matching pursuit from the Gram matrix.

To code signals inside another kernel, call `prepare` once, take scratch from `aligned_zeros`, and
call `pursue` for each signal. Its atoms are the dictionary's, scaled to unit length.

The correlations don't go through BLAS: here a signal's sums run in one order whatever the batch
and the number of threads, and are still in the cache when the pursuit reads them.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlm.kernels.runtime.jit import gate, inner, kernel, parallel
from fastlm.kernels.runtime.simd import (
    absolute,
    convert,
    largest,
    load,
    maximum,
    ramp,
    splat,
    store,
    where_less,
    wide_lanes,
)

UNLIMITED = float(np.finfo(np.float64).max)  # fast math has no infinity
_LINE = 64  # bytes in a cache line
_PADDING = 64  # atoms; a multiple of every `wide_lanes`
_TILE = 6  # signals whose sums stay in registers
_BLOCK = 8 * _TILE  # signals that share one pass over the dictionary


class Prepared(NamedTuple):
    """A dictionary as the kernels read it: unit atoms, padded with zero atoms."""

    panels: np.ndarray  # (padded / lanes, dimension, lanes)
    gram: np.ndarray  # (padded, padded)
    lengths: np.ndarray  # (n_atoms,) float64: divide `pursue`'s weights by these
    noise: float  # a bound on the relative rounding error of a correlation


def prepare(dictionary: np.ndarray) -> Prepared:
    """Prepare finite float32 or float64 atoms, of shape (n_atoms, dimension)."""
    panels, gram, lengths = _prepare(np.ascontiguousarray(dictionary))
    noise = float(np.finfo(dictionary.dtype).eps) * (8 + dictionary.shape[1] ** 0.5)
    return Prepared(panels, gram, lengths, noise)


@gate
def all_within(values: np.ndarray, limit: float) -> bool:
    """Tell whether flat values are all finite, and smaller in size than the limit."""
    within = True
    for at in range(values.size):
        within &= abs(values[at]) < limit
    return within


@kernel
def aligned_zeros(n_rows: int, n_columns: int, like: np.ndarray) -> np.ndarray:
    """Return a matrix of the type of `like` that starts on a cache line."""
    size = n_rows * n_columns
    spare = np.zeros(size + _LINE, like.dtype)
    first = -np.int64(spare.ctypes.data) % _LINE // spare.itemsize
    return spare[first : first + size].reshape(n_rows, n_columns)


@inner
def energy(row: np.ndarray) -> Any:
    """Return the squared length, in float64."""
    result = 0.0
    for i in range(len(row)):
        result += np.float64(row[i]) * np.float64(row[i])
    return result


@inner
def correlate(signals: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """Write the products of signals (n, dimension) with the unit atoms to `out` (>= n, padded)."""
    lanes = wide_lanes(panels)
    last, dimension, padded = len(signals) - 1, signals.shape[1], out.shape[1]
    for panel in range(len(panels)):
        for a in range(0, len(signals), _TILE):
            # A short last tile repeats its last signal.
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            e, f = min(a + 4, last), min(a + 5, last)
            sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = splat(panels.dtype.type(0), lanes)
            for i in range(dimension):
                atoms = load(panels, (panel * dimension + i) * lanes, lanes)
                sum_a += atoms * signals[np.uintp(a), i]
                sum_b += atoms * signals[np.uintp(b), i]
                sum_c += atoms * signals[np.uintp(c), i]
                sum_d += atoms * signals[np.uintp(d), i]
                sum_e += atoms * signals[np.uintp(e), i]
                sum_f += atoms * signals[np.uintp(f), i]
            store(out, a * padded + panel * lanes, sum_a)
            store(out, b * padded + panel * lanes, sum_b)
            store(out, c * padded + panel * lanes, sum_c)
            store(out, d * padded + panel * lanes, sum_d)
            store(out, e * padded + panel * lanes, sum_e)
            store(out, f * padded + panel * lanes, sum_f)


@kernel
def _prepare(dictionary: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    lanes = wide_lanes(dictionary)
    n_atoms, dimension = dictionary.shape
    padded = -(-n_atoms // _PADDING) * _PADDING
    units = aligned_zeros(n_atoms, dimension, dictionary)
    panels = aligned_zeros(padded, dimension, dictionary).reshape(-1, dimension, lanes)
    lengths = np.empty(n_atoms)
    for atom in range(n_atoms):
        lengths[atom] = np.sqrt(energy(dictionary[atom]))
        scale = 1 / lengths[atom] if lengths[atom] > 0 else 0.0
        for i in range(dimension):
            units[atom, i] = dictionary[atom, i] * scale
        for i in range(dimension):
            panels[atom // lanes, i, atom % lanes] = units[atom, i]
    gram = aligned_zeros(padded, padded, dictionary)
    correlate(units, panels, gram)
    return panels, gram, lengths


@inner
def _strongest(peaks: Any, starts: Any, like: np.ndarray) -> int:
    """Return the first atom with the highest peak; `starts` says which vector each came from."""
    lanes = wide_lanes(like)
    negated = (starts + convert(ramp(lanes), like.dtype)) * -1
    never = splat(like.dtype.type(1 - len(like)), lanes)
    return int(-largest(where_less(peaks, splat(largest(peaks), lanes), never, negated)))


@inner
def pursue(
    correlations: np.ndarray,
    gram: np.ndarray,
    noise: float,
    excess: float,
    basis: np.ndarray,
    support: np.ndarray,
    weights: np.ndarray,
) -> int:
    """Code one signal, and return how many atoms it took.

    Row k of `basis` holds every atom's product with the k-th orthonormal direction of the chosen
    atoms. Its chosen columns are their Cholesky factor, so no step solves a system.

    Parameters
    ----------
    correlations : (padded,)
        The signal's products with the unit atoms, zero in the padding. Overwritten.
    gram, noise
        From `prepare`.
    excess
        Stop once the code explains this much squared length. `UNLIMITED` stops on sparsity alone.
    basis : (n_nonzero, padded)
        Scratch.
    support, weights : (n_nonzero,)
        Receive the chosen atoms, in the order of choice, and the weights of their unit versions.
    """
    lanes, real = wide_lanes(gram), gram.dtype.type
    padded, stride = len(gram), basis.shape[1]
    zeros = peaks = starts = splat(real(0), lanes)
    for start in range(0, padded, lanes):
        sizes = absolute(load(correlations, start, lanes))
        starts = where_less(peaks, sizes, splat(real(start), lanes), starts)
        peaks = maximum(peaks, sizes)
    floor = real(noise) * largest(peaks)

    count = 0
    while count < len(support) and excess > 0:
        atom = np.uintp(_strongest(peaks, starts, correlations))
        pivot = gram[atom, atom]
        for k in range(count):
            pivot -= basis[k, atom] * basis[k, atom]
            if np.uintp(support[k]) == atom:
                pivot = real(0)
                break
        # Only rounding is left to explain, or the best atom is in the span of the chosen ones.
        if abs(correlations[atom]) <= floor or pivot <= real(4 * noise):
            break
        length = np.sqrt(pivot)
        scale = real(1) / length
        step = correlations[atom] * scale
        support[count], weights[count] = atom, step
        excess -= np.float64(step) * np.float64(step)
        if count + 1 < len(support):
            peaks = starts = zeros
            for start in range(0, padded, lanes):
                direction = load(gram, np.intp(atom) * padded + start, lanes)
                for k in range(count):
                    direction -= load(basis, k * stride + start, lanes) * basis[k, atom]
                direction = direction * scale
                store(basis, count * stride + start, direction)
                remaining = load(correlations, start, lanes) - direction * step
                store(correlations, start, remaining)
                sizes = absolute(remaining)
                starts = where_less(peaks, sizes, splat(real(start), lanes), starts)
                peaks = maximum(peaks, sizes)
        basis[count, atom] = length
        count += 1

    for k in range(count - 1, -1, -1):
        atom = np.uintp(support[k])
        weights[k] /= basis[k, atom]
        for earlier in range(k):
            weights[earlier] -= basis[earlier, atom] * weights[k]
    return count


@parallel(grain=2 * _BLOCK)
def code_signals(
    start: int,
    stop: int,
    signals: np.ndarray,
    panels: np.ndarray,
    gram: np.ndarray,
    lengths: np.ndarray,
    noise: float,
    allowed_energy: float,
    limit: float,
    atoms: np.ndarray,
    values: np.ndarray,
    counts: np.ndarray,
    energies: np.ndarray,
) -> None:
    """Fill the first `counts[i]` places of row i of `atoms` (ascending) and `values`.

    `energies` receives the signals' squared lengths. A signal that isn't `all_within` the limit
    gets `UNLIMITED` and ends the work. Checking it here spares a second pass over memory.
    """
    n_nonzero, padded = atoms.shape[1], len(gram)
    correlations = aligned_zeros(_BLOCK, padded, gram)
    basis = aligned_zeros(n_nonzero, padded, gram)
    support, weights = np.empty(n_nonzero, np.int32), np.empty(n_nonzero, gram.dtype)
    for first in range(start, stop, _BLOCK):
        end = min(first + _BLOCK, stop)
        for row in range(first, end):
            if not all_within(signals[row], limit):
                energies[row] = UNLIMITED
                return
            energies[row] = energy(signals[row])
        correlate(signals[first:end], panels, correlations)
        for row in range(first, end):
            # The margin keeps rounding from stopping a code short of the residual asked for.
            excess = energies[row] * (1 + noise) - allowed_energy if allowed_energy else UNLIMITED
            count = pursue(correlations[row - first], gram, noise, excess, basis, support, weights)
            counts[row] = count
            for k in range(count):
                place = 0
                for other in range(count):
                    place += support[other] < support[k]
                atoms[row, place] = support[k]
                values[row, place] = weights[k] / lengths[support[k]]
