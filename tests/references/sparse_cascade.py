"""A sparse stage in plain floating point."""

import numpy as np

from fastlm.network.stages import observe
from references import sparse as naive_sparse


def sparse_stage(stage, mean, sources, shapes):
    """Return the moved shapes, and the length of a stride on each."""
    inputs, strides = observe(sources, shapes, mean, stage.radius, stage.landmarks)
    descriptors, offsets = np.split(inputs.astype(float), [128 * len(stage.landmarks)], axis=1)
    local = descriptors.reshape(len(shapes), -1, 128) @ stage.local.weights[0]
    local = local * stage.local.scales + stage.local.biases
    signals = np.hstack([local.reshape(len(shapes), -1), offsets])
    *projections, atoms = stage.joint
    for layer in projections:
        signals = signals @ layer.weights[0] * layer.scales + layer.biases
    dictionary = (atoms.weights[0] * atoms.scales.astype(float)).T
    used = dictionary.any(1)
    codes = naive_sparse.omp(signals, dictionary[used], stage.n_nonzero)
    moves = stage.increments[0] + codes @ stage.increments[1:][used].astype(float)
    return shapes + moves.view(complex) * strides, abs(strides)
