"""The cascade loop around sparse reconstruction: code the appearance, sum the atoms' increments."""

import numpy as np

from fastlm.kernels.cascade import FIRST_LAYER, RESULT_AT, STOP_LAYER, cascade_loop
from fastlm.kernels.jit import inner
from fastlm.kernels.layers import BLOCK, run_layers
from fastlm.kernels.omp import UNLIMITED, pursue
from fastlm.kernels.simd import convert, load, maximum, minimum, store

# The columns of a stage table that follow `RESULT_AT`. Atoms and results count their padding.
CORRELATIONS_AT, N_ATOMS, N_NONZERO, N_RESULTS, GRAM_AT, INCREMENTS_AT = range(
    RESULT_AT + 1, RESULT_AT + 7
)
_NOISE = 5e-4  # the correlations are rounded to 16 bits


def work_size(n_atoms: int, n_nonzero: int) -> int:
    """Return how many floats of scratch a stage needs."""
    return (n_nonzero + 1) * n_atoms + 2 * n_nonzero


@inner
def regress_sparse(
    stage: np.ndarray,
    layers: np.ndarray,
    weights: np.ndarray,
    floats: np.ndarray,
    values: np.ndarray,
    work: np.ndarray,
) -> None:
    """The last layer holds the atoms. The floats hold a base increment, then one for each atom."""
    run_layers(layers, stage[FIRST_LAYER], stage[STOP_LAYER], weights, floats, values)
    n_atoms, n_nonzero, n_results = stage[N_ATOMS], stage[N_NONZERO], stage[N_RESULTS]
    for atom in range(0, n_atoms, BLOCK):
        store(work, atom, convert(load(values, stage[CORRELATIONS_AT] + atom, 16), np.float32))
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


sparse_cascade = cascade_loop(regress_sparse)
