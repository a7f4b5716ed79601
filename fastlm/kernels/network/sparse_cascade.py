"""The cascade loop around sparse reconstruction: code the appearance, sum the atoms' increments."""

import numpy as np

from fastlm.kernels.network.cascade import FIRST_LAYER, RESULT_AT, STOP_LAYER, cascade_loop
from fastlm.kernels.network.layers import (
    BLOCK,
    FLOATS_AT,
    IN_AT,
    N_IN,
    N_OUT,
    WEIGHTS_AT,
    limit_inputs,
    run_rows,
    two_inputs,
)
from fastlm.kernels.runtime.jit import inner
from fastlm.kernels.runtime.simd import convert, load, maximum, minimum, splat, store
from fastlm.kernels.sparse.omp import UNLIMITED, pursue

# The columns of a stage table that follow `RESULT_AT`. Results count their padding.
N_NONZERO, N_RESULTS, GRAM_AT, INCREMENTS_AT = range(RESULT_AT + 1, RESULT_AT + 5)
_NOISE = 1e-5  # above the rounding of a float32 Gram matrix


def work_size(n_atoms: int, n_nonzero: int) -> int:
    """Return how many floats of scratch a stage needs."""
    return (n_nonzero + 1) * n_atoms + 2 * n_nonzero


@inner
def _correlate(
    layer: np.ndarray, weights: np.ndarray, floats: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    """Apply a layer with no bias into floats: similar atoms would magnify rounding to 16 bits."""
    limit_inputs(layer, values)
    at, first = layer[WEIGHTS_AT], layer[IN_AT]
    for atom in range(0, layer[N_OUT], BLOCK):
        even = odd = splat(np.int32(0), 16)
        for index in range(first, first + layer[N_IN], 4):
            even += two_inputs(values, index, weights, at)
            odd += two_inputs(values, index + 2, weights, at + 32)
            at += 64
        scales = load(floats, layer[FLOATS_AT] + 2 * atom, 16)
        store(out, atom, convert(even + odd, np.float32) * scales)


@inner
def _reconstruct(
    stage: np.ndarray,
    layers: np.ndarray,
    weights: np.ndarray,
    floats: np.ndarray,
    values: np.ndarray,
    work: np.ndarray,
) -> None:
    """The last layer holds the atoms. The floats hold a base increment, then one for each atom."""
    last = stage[STOP_LAYER] - 1
    _correlate(layers[last], weights, floats, values, work)
    n_atoms, n_nonzero, n_results = layers[last, N_OUT], stage[N_NONZERO], stage[N_RESULTS]
    gram = floats[stage[GRAM_AT] : stage[GRAM_AT] + n_atoms * n_atoms].reshape(n_atoms, n_atoms)
    end = (n_nonzero + 1) * n_atoms
    basis = work[n_atoms:end].reshape(n_nonzero, n_atoms)
    support, code = work[end : end + n_nonzero], work[end + n_nonzero : end + 2 * n_nonzero]
    count = pursue(work[:n_atoms], gram, _NOISE, UNLIMITED, basis, support, code)
    for first in range(0, n_results, BLOCK):
        at = stage[INCREMENTS_AT] + first
        total = load(floats, at, 16)
        for k in range(count):
            total += load(floats, at + (int(support[k]) + 1) * n_results, 16) * code[k]
        clipped = minimum(maximum(total, -32767), 32767)
        store(values, stage[RESULT_AT] + first, convert(convert(clipped, np.int32), np.int16))


@inner
def regress_sparse(
    stage: np.ndarray,
    layers: np.ndarray,
    weights: np.ndarray,
    floats: np.ndarray,
    values: np.ndarray,
    work: np.ndarray,
) -> None:
    run_rows(layers, stage[FIRST_LAYER], stage[STOP_LAYER] - 1, weights, floats, values)
    for face in range(len(values)):
        _reconstruct(stage, layers, weights, floats, values[face], work)


sparse_cascade = cascade_loop(regress_sparse)
