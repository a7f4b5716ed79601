"""Make many points from few, each as a weighted sum."""

import numpy as np

from fastlm.kernels.runtime.jit import parallel
from fastlm.kernels.runtime.simd import load, splat, store

LANES = 32


@parallel(grain=128)
def mix_points(
    start: int,
    stop: int,
    shapes: np.ndarray,
    verdicts: np.ndarray,
    weights: np.ndarray,
    nearest: np.ndarray,
    mixed: np.ndarray,
    spread: np.ndarray,
) -> None:
    """Mix complex (n, N) shapes into (n, P) ones, and give those the `nearest` verdicts.

    `weights` is (blocks, N, LANES). Each point's weights add up to 1.
    """
    xs, ys = np.empty(len(weights) * LANES, np.float32), np.empty(len(weights) * LANES, np.float32)
    for face in range(start, stop):
        shape, origin = shapes[face], shapes[face, 0]  # small numbers keep their precision
        for block in range(len(weights)):
            x = y = splat(np.float32(0), LANES)
            for point in range(shape.size):
                shares, offset = (
                    load(weights, (block * shape.size + point) * LANES, LANES),
                    shape[point] - origin,
                )
                x += shares * offset.real
                y += shares * offset.imag
            store(xs, block * LANES, x + origin.real)
            store(ys, block * LANES, y + origin.imag)
        for point in range(mixed.shape[1]):
            mixed[face, point] = complex(xs[point], ys[point])
        for point in range(nearest.size):
            spread[face, point] = verdicts[face, np.uint64(nearest[point])]
