"""The detector's networks on one window at a time, in floats."""

import numpy as np

from fastlm.kernels.image.channels import DESCRIPTOR_SIZE, UNIT
from fastlm.kernels.network.detection import MOVE
from recipes.old_detector.windows import describe_windows


def judge_windows(layers, grid, source, poses, centres):
    """Return the logit, the corrected pose and the corrected centre of each window."""
    count = len(poses)
    seen = np.empty((count, grid[1] ** 2 * DESCRIPTOR_SIZE), np.int16)
    describe_windows(count, np.tile(source, (count, 1)), poses, centres, *grid, seen)
    values = seen / UNIT
    for layer in layers:
        grouped = values.reshape(-1, len(layer.biases), 1, layer.sizes[1])
        values = (grouped @ layer.weights)[:, :, 0] * layer.scales + layer.biases
        values = values.clip(0 if layer.rectified else None, np.inf).reshape(count, -1)
    shift, change = (MOVE * values[:, 1:5]).view(complex).T
    return values[:, 0], poses * np.exp(change), centres + poses * shift
