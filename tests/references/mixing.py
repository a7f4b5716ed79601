"""Points as weighted sums of others."""

import numpy as np


def mix_points(shapes, verdicts, weights, nearest):
    """`weights` is (P, N). A verdict is every point's confidence, then the score."""
    mixed = [[sum(map(complex, row * shape)) for row in weights.astype(float)] for shape in shapes]
    spread = [[*(verdict[point] for point in nearest), verdict[-1]] for verdict in verdicts]
    return np.reshape(mixed, (-1, len(weights))), np.reshape(spread, (-1, len(weights) + 1))
