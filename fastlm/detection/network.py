"""The detector's convolutions, and their layout for the kernel."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastlm.core.stored import take
from fastlm.kernels.network.convolution import BLOCK
from fastlm.network.layers import on_cache_line

# The outputs, side and stride of each layer. All but the last are rectified.
DESIGN = (
    (16, 4, 2),
    (32, 3, 2),
    (32, 3, 1),
    (64, 3, 2),
    (64, 3, 1),
    (64, 3, 1),
    (96, 1, 1),
    (6, 1, 1),
)


class Convolution(NamedTuple):
    """Its output is `weights * inputs * scales + biases`, clipped and rounded down to a byte."""

    weights: np.ndarray  # (outputs, side, side, inputs) int8
    scales: np.ndarray
    biases: np.ndarray


def read_layers(stored: Sequence[Mapping[str, np.ndarray]]) -> list[Convolution]:
    layers, n_in = [], 3
    for arrays, (n_out, side, _) in zip(stored, DESIGN, strict=True):
        weights = take(arrays, "weights", np.int8, (n_out, side, side, n_in), -127, 127)
        scales = take(arrays, "scales", np.float32, (n_out,), 0, 10)
        layers.append(
            Convolution(weights, scales, take(arrays, "biases", np.float32, (n_out,), -1e6, 1e6))
        )
        n_in = n_out
    return layers


def lay_out(layers: Sequence[Convolution]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the layer tables for RGB and for BGR, their weights and their floats."""
    for_bgr = layers[0]._replace(weights=layers[0].weights[..., ::-1])
    rows, words, floats = [], [np.empty(0, np.int32)], [np.empty(0, np.float32)]
    for layer, design in zip([for_bgr, *layers], [DESIGN[0], *DESIGN], strict=True):
        (n_out, side, stride), n_in = design, layer.weights.shape[3]
        # A layer of half a block makes two pixels at once.
        pixels = 2 if 2 * n_out == BLOCK else 1
        run, width = -(-(side + (pixels - 1) * stride) * n_in // 4) * 4, -(-n_out // BLOCK) * BLOCK
        weights, factors = np.zeros((width, side, run), np.int8), np.zeros((2, width), np.float32)
        for pixel in range(pixels):
            own, first = slice(pixel * n_out, (pixel + 1) * n_out), pixel * stride * n_in
            weights[own, :, first : first + side * n_in] = layer.weights.reshape(n_out, side, -1)
            factors[:, own] = layer.scales, layer.biases
        ceiling, places = (
            255 if layer is layers[-1] else 127,
            (sum(map(len, each)) for each in (words, floats)),
        )
        rows.append(
            (side, stride, run, pixels * stride * n_in, width, width // pixels, ceiling, *places)
        )
        words.append(
            weights.view(np.int32).reshape(width // BLOCK, BLOCK, -1).swapaxes(1, 2).ravel()
        )
        floats.append(factors.ravel())
    tables = np.array([rows[1:], rows[:1] + rows[2:]], np.int64)
    return tables, on_cache_line(words), on_cache_line(floats)
