"""Dense layers with 8-bit weights, over one buffer of 16-bit activations."""

from typing import Any

import numpy as np

from fastlm.kernels.jit import inner
from fastlm.kernels.simd import convert, load, maximum, minimum, pair_dot, shuffler, splat, store

# Columns of a layer table. A layer maps each of its groups of inputs to a group of outputs.
GROUPS, N_IN, N_OUT, IN_AT, OUT_AT, WEIGHTS_AT, WEIGHTS_STEP, FLOATS_AT, FLOOR = range(9)
BLOCK = 16  # inputs and outputs come in multiples of this

_repeat_pair = shuffler([0, 1] * BLOCK)


@inner
def two_inputs(values: np.ndarray, at: int, weights: np.ndarray, weights_at: int) -> Any:
    pair = load(values, at, 2)
    return pair_dot(convert(load(weights, weights_at, 32), np.int16), _repeat_pair(pair, pair))


@inner
def run_layers(
    layers: np.ndarray,
    first: int,
    stop: int,
    weights: np.ndarray,
    floats: np.ndarray,
    values: np.ndarray,
) -> None:
    """Apply rows `first` to `stop` of a layer table to the activations, in place.

    Weights are laid out as (group, block of outputs, pair of inputs, output, input), and floats as
    (group, block of outputs, scale or bias, output).
    """
    for layer in range(first, stop):
        n_in, floor = layers[layer, N_IN], layers[layer, FLOOR]
        out_at, floats_at = layers[layer, OUT_AT], layers[layer, FLOATS_AT]
        for group in range(layers[layer, GROUPS]):
            in_at = layers[layer, IN_AT] + group * n_in
            at = layers[layer, WEIGHTS_AT] + group * layers[layer, WEIGHTS_STEP]
            for _ in range(layers[layer, N_OUT] // BLOCK):
                sum0 = sum1 = sum2 = sum3 = splat(np.int32(0), 16)
                for index in range(in_at, in_at + n_in, 8):
                    sum0 += two_inputs(values, index, weights, at)
                    sum1 += two_inputs(values, index + 2, weights, at + 32)
                    sum2 += two_inputs(values, index + 4, weights, at + 64)
                    sum3 += two_inputs(values, index + 6, weights, at + 96)
                    at += 128
                sums = convert(sum0 + sum1 + sum2 + sum3, np.float32)
                result = sums * load(floats, floats_at, 16) + load(floats, floats_at + 16, 16)
                clipped = minimum(maximum(result, floor), 32767)
                store(values, out_at, convert(convert(clipped, np.int32), np.int16))
                out_at += BLOCK
                floats_at += 2 * BLOCK
