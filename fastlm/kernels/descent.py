"""One step of AdamW, in a single pass over the parameters."""

import numpy as np

from fastlm.kernels.jit import kernel

MOMENTUM, MEMORY = 0.9, 0.99


@kernel
def adam_step(
    weights: np.ndarray,
    gradient: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    rate: float,
    decay: float,
) -> None:
    """Update flat float32 weights and their two moments in place."""
    step, keep = np.float32(rate), np.float32(1 - rate * decay)
    for index in range(weights.size):
        slope = gradient[index] + np.float32(1e-15)  # keeps the moments of dead units normal
        first[index] += np.float32(1 - MOMENTUM) * (slope - first[index])
        second[index] += np.float32(1 - MEMORY) * (slope * slope - second[index])
        move = first[index] / (np.sqrt(second[index]) + np.float32(1e-9))
        weights[index] = weights[index] * keep - step * move
