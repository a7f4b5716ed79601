"""What "sdm" and "sparse" share: the examples that a stage learns from, and ridge regression."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from fastlm.core.checks import check_count
from fastlm.core.geometry import fit_similarity, spread_landmarks
from fastlm.core.sources import Sources
from fastlm.kernels.image.channels import DESCRIPTOR_SIZE
from fastlm.kernels.network.layers import BLOCK
from fastlm.kernels.runtime.jit import get_threads
from fastlm.learning.run import Run
from fastlm.learning.samples import Augmentation, Sampler, Samples, borrow_misses
from fastlm.network.layers import Layer, padded
from fastlm.network.stages import observe

# The radius of each stage, and the most landmarks that it reads. Further stages repeat the last.
SCHEDULE = (14, 20), (20, 32), (30, 48), (38, 68), (50, 68)
MAX_SAMPLES = 100_000
_AUGMENTATION = Augmentation(
    warped=0.0,
    stretch=0.05,
    occluded=0.0,
    lighting=0.3,
    blurred=0.1,
    rare_poses=0.5,
    shift=0.1,
    scale=0.08,
    roll=0.12,
)
_BATCH = 256
_MAX_COMPONENTS = 64  # of a descriptor
_BORROWED = 0.7
_PENALTY = 0.55
_SHAPE_PENALTY = 0.01  # relative to that of the descriptors
_REFILLS = 12

Advance = Callable[[Sources, np.ndarray], np.ndarray]


class Examples(NamedTuple):
    """What one stage sees of n samples, and what it should answer."""

    radius: int
    landmarks: np.ndarray
    local: Layer  # centres each descriptor, and keeps its principal components
    features: np.ndarray  # (n, D): the outputs of `local`, then the shape's offsets
    increments: np.ndarray  # (n, 2N), in strides
    labelled: np.ndarray  # (n, 2N) bool

    @property
    def n_appearance(self) -> int:
        """How many of the features come from descriptors."""
        return self.local.biases.size


def count_samples(sampler: Sampler, n_samples: int | None) -> int:
    """Check the number of samples for each stage, or choose it."""
    if n_samples is None:
        return min(int(500 * len(sampler.crops.shapes) ** 0.5), 50_000)
    check_count("n_samples", n_samples, MAX_SAMPLES, 16)
    return n_samples


def gather(
    sampler: Sampler,
    run: Run,
    index: int,
    advance: Advance | None,
    n_samples: int,
    n_features: int,
    *,
    schedule: Sequence[tuple[float, int]] = SCHEDULE,
    n_starts: int = 1,
    stream: int = 0,
    n_blank: int = 0,
) -> Examples:
    """Draw new samples for stage `index`, and `advance` them through the stages before it.

    A picture gives `n_starts` samples: one from the mean shape, the rest from training shapes.
    About `n_features` come from descriptors; the first `n_blank` of each descriptor's are zero.
    """
    mean, (pixels, most) = sampler.mean, schedule[min(index, len(schedule) - 1)]
    radius, landmarks = sampler.radius(pixels), spread_landmarks(mean, most)
    width = min(n_features // len(landmarks) // BLOCK * BLOCK, _MAX_COMPONENTS)
    split, shape_at = len(landmarks) * width, len(landmarks) * DESCRIPTOR_SIZE
    features = np.empty((n_samples, split + padded(2 * len(mean))), np.float32)
    increments = np.empty((n_samples, len(mean)), np.complex64)
    labelled = np.empty(increments.shape, bool)

    def look(first: int) -> np.ndarray:
        """Fill a batch but for its appearance, and return its (landmarks, n, 128) descriptors."""
        rng, count = run.random(stream, index, first, 3), min(_BATCH, n_samples - first)
        samples = _draw(sampler, rng, count, n_starts)
        shapes = samples.starts
        if advance is not None:
            moved = advance(samples.sources, shapes)
            shapes = borrow_misses(moved, samples.truth, mean, _BORROWED, rng)
        inputs, strides = observe(samples.sources, shapes, mean, radius, landmarks)
        rows = slice(first, first + count)
        features[rows, split:] = inputs[:, shape_at:]
        increments[rows], labelled[rows] = (samples.truth - shapes) / strides, samples.labelled
        return inputs[:, :shape_at].reshape(count, len(landmarks), -1).swapaxes(0, 1)

    def compress(first: int, descriptors: np.ndarray) -> None:
        outputs = apply(local, descriptors).swapaxes(0, 1)
        features[first : first + len(outputs), :split] = outputs.reshape(-1, split)

    descriptors = look(0)
    local = _principal_layer(descriptors, width, n_blank)
    compress(0, descriptors)
    with ThreadPoolExecutor(get_threads()) as pool:
        list(pool.map(lambda first: compress(first, look(first)), range(_BATCH, n_samples, _BATCH)))
    known = labelled.repeat(2, axis=1)
    return Examples(radius, landmarks, local, features, increments.view(np.float32), known)


def apply(layer: Layer, inputs: np.ndarray) -> np.ndarray:
    """Run a linear layer on (groups, n, n_in) floats, as the kernel does on integers."""
    return inputs @ layer.weights.astype(np.float32) * layer.scales[:, None] + layer.biases[:, None]


def ridge(examples: Examples, n_objects: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (D, 2N) weights and (2N,) biases that predict the labelled increments."""
    features, increments = examples.features, examples.increments
    emphasis = emphasise(examples)
    centre = emphasis.T @ features
    gram = np.zeros((features.shape[1],) * 2, np.float32)
    for first in range(0, len(features), 16 * _BATCH):
        rows = slice(first, first + 16 * _BATCH)
        block = (features[rows] - centre) * np.sqrt(emphasis[rows])
        gram += block.T @ block
    # More samples of the same objects say little that is new, so objects set the penalty.
    # The powers fit the best penalties on held-out faces and fly wings.
    penalties = np.full(len(gram), _PENALTY * len(examples.landmarks) ** 0.5 / n_objects**0.25)
    penalties[examples.n_appearance :] *= _SHAPE_PENALTY
    gram[np.diag_indices_from(gram)] += penalties
    factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)

    def solve(targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        typical = emphasis.T @ targets
        weights = cho_solve(factor, features.T @ ((targets - typical) * emphasis))
        return weights, (typical - centre @ weights)[0]

    weights, biases = solve(increments)
    # A target that equals its prediction has no pull, so this tends to the fit of the labels alone.
    for _ in range(0 if examples.labelled.all() else _REFILLS):
        weights, biases = solve(
            np.where(examples.labelled, increments, features @ weights + biases)
        )
    return weights, biases


def emphasise(examples: Examples) -> np.ndarray:
    """Return (n, 1) weights that sum to 1, and keep lost samples from ruling a squared loss."""
    squares = np.average(examples.increments**2, 1, examples.labelled, keepdims=True)
    weights = 1 / (squares + np.median(squares) + 1e-12)
    return (weights / weights.sum()).astype(np.float32)


def _draw(sampler: Sampler, rng: np.random.Generator, count: int, n_starts: int) -> Samples:
    drawn = sampler.draw(rng, -(-count // n_starts), _AUGMENTATION)
    n_pictures = len(drawn.truth)
    rows = np.arange(count) % n_pictures
    samples = Samples(drawn.sources.take(rows), *(part[rows] for part in drawn[1:]))
    a, b = fit_similarity(sampler.mean, samples.starts[n_pictures:])
    others = sampler.shapes[rng.integers(len(sampler.shapes), size=len(a))]
    samples.starts[n_pictures:] = a * others + b
    return samples


def _principal_layer(descriptors: np.ndarray, width: int, n_blank: int) -> Layer:
    centres = descriptors.mean(1)
    centred = (descriptors - centres[:, None]).reshape(-1, DESCRIPTOR_SIZE)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, : width - n_blank]
    axes = np.pad(axes, ((0, 0), (n_blank, 0)))
    return Layer.quantise(axes[None], -centres @ axes)
