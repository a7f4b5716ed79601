"""Round a trained network to 8-bit weights and 7-bit activations."""

import numpy as np
import torch
from torch import nn

from fastlm.detection.network import Convolution
from fastlm.kernels.network.detection import LOGIT_UNIT, UNIT

_KEPT = 0.99995  # the share of a channel's values that fit in its range


def _rounded(
    weights: np.ndarray, biases: np.ndarray, given: np.ndarray, units: np.ndarray
) -> Convolution:
    """`given` and `units` are what a step of 1 stands for, in each input and output."""
    weights = weights.transpose(0, 2, 3, 1) * given
    steps = abs(weights).max((1, 2, 3)).clip(1e-12) / 127
    whole = np.rint(weights / steps[:, None, None, None]).astype(np.int8)
    return Convolution(
        whole, (steps / units).astype(np.float32), (biases / units + 0.5).astype(np.float32)
    )


@torch.no_grad()
def export(network: nn.Sequential, patches: np.ndarray) -> list[Convolution]:
    """(n, h, w, 3) patches show the range of each activation."""
    values, given, layers = (
        torch.from_numpy(patches).permute(0, 3, 1, 2).float(),
        np.full(3, 2.0),
        [],
    )
    for first in range(0, len(network) - 1, 3):
        joined = nn.utils.fuse_conv_bn_eval(network[first], network[first + 1])
        values = joined(values).relu()
        highest = np.quantile(values.numpy(), _KEPT, (0, 2, 3))
        units = highest.clip(0.05 * highest.max()) / 127
        layers.append(_rounded(joined.weight.numpy(), joined.bias.numpy(), given, units))
        given = units
    head, units = network[-1], np.array([LOGIT_UNIT, *[UNIT] * 5])
    return [*layers, _rounded(head.weight.numpy(), head.bias.numpy() + 128 * units, given, units)]
