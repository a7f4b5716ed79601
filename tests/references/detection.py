"""The detector's network and its peaks, on a whole image at once."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastlm.detection.network import DESIGN


def convolve(layers, values):
    """Return the last layer's bytes for (h, w, 3) values of 7 bits."""
    for layer, (_, side, stride) in zip(layers, DESIGN, strict=True):
        border = (side - 1) // 2
        padded = np.pad(values.astype(float), [(border, border)] * 2 + [(0, 0)])
        windows = sliding_window_view(padded, (side, side), (0, 1))[::stride, ::stride]
        sums = np.tensordot(windows, layer.weights.astype(float), ((3, 4, 2), (1, 2, 3)))
        ceiling = 255 if layer is layers[-1] else 127
        values = np.floor(sums * layer.scales + layer.biases).clip(0, ceiling)
    return values.astype(np.uint8)


def peaks(logits):
    """Return the rows and columns of the cells above their neighbours. Of equals, the first is."""
    ranks = logits.astype(int) * logits.size - np.arange(logits.size).reshape(logits.shape)
    around = sliding_window_view(np.pad(ranks, 1, constant_values=-logits.size), (3, 3))
    return np.nonzero(ranks == around.max((2, 3)))
