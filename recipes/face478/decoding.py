"""Learn what follows from the fitted points: the other points, depths and expressions."""

import numpy as np
from scipy.special import expit

from fastlm.core.nesting import nest_list, unnest_list
from fastlm.faces.mesh import run_reader
from fastlm.learning.network import Dense, rate_at

_BATCH = 512
_WIDTHS = 192, 192
_WHITENING_FLOOR = 0.012  # detail that is finer than this, in units of the frame, is not magnified


def mixing_weights(meshes: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Return the (478, N) weights that make each point an affine mix of the fitted ones.

    The same weights serve x, y and depth, so they hold in any pose.
    """
    rows = meshes.astype(float).transpose(0, 2, 1).reshape(-1, meshes.shape[1])
    rows -= rows[:, fitted].mean(1, keepdims=True)
    given = rows[:, fitted]
    gram = given.T @ given / len(rows) + 0.003**2 * np.eye(len(fitted))
    weights = np.linalg.solve(gram, given.T @ rows / len(rows)).T
    weights += (1 - weights.sum(1, keepdims=True)) / len(fitted)
    weights[fitted] = np.eye(len(fitted))
    return weights.astype(np.float32)


def train_reader(
    shapes: np.ndarray, depths: np.ndarray, scores: np.ndarray, n_steps: int
) -> dict[str, np.ndarray]:
    """Return the layers of a network from (n, 2N) shapes to depths, then logits.

    Rows of `scores` may be NaN.
    """
    rng, centre = np.random.default_rng(0), shapes.mean(0)
    variances, axes = np.linalg.eigh(np.cov(shapes.T))
    whitening = (axes / (np.sqrt(variances.clip(0)) + _WHITENING_FLOOR)).astype(np.float32)
    inputs, split, typical = (shapes - centre) @ whitening, depths.shape[1], depths.mean(0)
    sizes = shapes.shape[1], *_WIDTHS
    layers = [Dense(rng, (1, *pair), True, gain=1.4) for pair in zip(sizes, _WIDTHS, strict=False)]
    layers.append(Dense(rng, (1, sizes[-1], split + scores.shape[1]), False, gain=0))
    usual = np.nanmean(scores, 0).clip(1e-5, 0.9)
    layers[-1].biases[:] = np.r_[typical, np.log(usual / (1 - usual))]
    for step in range(n_steps):
        rows = rng.integers(len(inputs), size=_BATCH)
        values = [inputs[None, rows]]
        for layer in layers:
            values.append(layer.forward(values[-1]))
        misses = values[-1][0, :, :split] - depths[rows]
        surprises = np.nan_to_num(expit(values[-1][0, :, split:]) - scores[rows])
        slopes = np.c_[0.03 * misses / (abs(misses) + 0.03), surprises][None].astype(np.float32)
        for index in reversed(range(len(layers))):
            rate = 0.5 * rate_at(step, n_steps)
            slopes = layers[index].backward(
                *values[index : index + 2], slopes, rate, 0.05, index > 0
            )
    learned = [(layer.weights[0], layer.biases[0, 0]) for layer in layers]
    first = whitening @ learned[0][0]
    learned[0] = first, learned[0][1] - centre @ first
    return nest_list(
        "layers", [{"weights": weights, "biases": biases} for weights, biases in learned]
    )


def guess_depths(meshes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the depths of (n, N, 2) points, as (m, N, 3) meshes in the same frame have them."""
    noisy = meshes[..., :2] + np.random.default_rng(0).normal(0, 0.02, (*meshes.shape[:2], 2))
    unused = np.zeros((len(meshes), 1), np.float32)
    reader = train_reader(
        noisy.reshape(len(meshes), -1).astype(np.float32), meshes[..., 2], unused, 800
    )
    return run_reader(unnest_list("layers", reader), points)[:, :-1]
