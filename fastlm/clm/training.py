"""Train a constrained local model: SVM experts at each scale, and the shape prior."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from fastlm.clm.consensus import Trials
from fastlm.clm.experts import MAX_VIEWS, Experts
from fastlm.clm.fitting import LocalModel
from fastlm.clm.svm import solve_svm
from fastlm.core.checks import check_choice, check_count, check_number
from fastlm.core.geometry import as_points, fit_similarity
from fastlm.core.nesting import MAX_ITEMS, nest_list, unnest_list
from fastlm.kernels.clm.responses import MARGIN, SIDE, describe_probes
from fastlm.kernels.image.channels import DESCRIPTOR_SIZE, UNIT
from fastlm.kernels.image.warp import MAX_SIDE
from fastlm.kernels.runtime.jit import get_threads
from fastlm.learning.run import Run
from fastlm.learning.samples import Augmentation, Sampler, Samples
from fastlm.network.stages import MAX_RADIUS
from fastlm.priors import KINDS, ShapePrior

_AUGMENTATION = Augmentation(
    warped=0, stretch=0.03, occluded=0, lighting=0.3, blurred=0.1, shift=0.1, scale=0.08, roll=0.1
)
_PICTURES_PER_OBJECT = 30
_SHAPES_PER_VIEW = 150  # with fewer, views cost more in data than they gain
_VIEW_SHARE = 1.8  # a view learns from this many times its share of the pictures
_VIEW_SPAN = 1.8  # the views share out this many standard deviations on each side of the mean
_N_NEGATIVES = 4
_NEGATIVE_SPREAD, _FULL_MARGIN = 1.7, 3.0  # in nodes
_POSE_JITTER = 0.08  # of the canvas, in radians and in log scale
_SHARPNESS = 5.5  # the log odds that a margin of 1 stands for
_N_TRIALS = 256
_NOISES = 0.12, 0.25, 0.5, 0.8, 1.2, 1.8  # each level takes the best, on new pictures
_N_TUNING_PICTURES = 500
_DESCRIPTOR_BYTES = 1 << 27  # held at once


def train_clm(
    sampler: Sampler,
    run: Run,
    radii: Sequence[int] = (11, 19, 31, 48),
    pictures: int = 8000,
    views: int = 5,
    penalty: float = 0.02,
    prior: str = "lssa",
) -> LocalModel:
    """Train a level of experts for each radius.

    Parameters
    ----------
    radii : sequence of int
        The RMS radius of the shape on each level's canvas, in pixels, coarse to fine.
    pictures : int
        The most training pictures to draw, at 50 kB each.
    views : int
        The most sets of experts along the main mode of the shapes, which is a face's yaw.
    penalty : float
        The weight of `|w|^2` beside the SVMs' mean loss.
    prior : str
        One of `fastlm.priors.KINDS`.
    """
    _check(radii, pictures, views, penalty, prior)
    mean = sampler.mean
    shape_prior = ShapePrior.learn(as_points(sampler.shapes), prior, seed=run.seed)
    trials = Trials.draw(run.random(0), sampler.shapes, mean, _N_TRIALS)
    stored = unnest_list("levels", run.resumed or {})
    levels = tuple(Experts.from_arrays(level, len(mean)) for level in stored)
    model = LocalModel(mean, levels, trials, shape_prior)
    count = min(pictures, _PICTURES_PER_OBJECT * max(len(sampler.crops.shapes), 10))
    samples = sampler.draw(run.random(1), count, _AUGMENTATION)
    tuning = sampler.draw(run.random(3), _N_TUNING_PICTURES, _AUGMENTATION)
    turned = _views_of(sampler.shapes, mean, views)
    widest = int((MAX_SIDE / 2 - MARGIN) / abs(mean).max())  # that a canvas can hold
    with run.progress(total=len(radii), initial=len(levels), desc="Training", unit="level") as bar:
        for index in range(len(levels), len(radii)):
            radius = min(sampler.radius(radii[index]), widest)
            # The first level sees only the mean shape, which tells nothing of the view.
            seen = turned if index else mean[None]
            level = train_experts(run.random(2, index), samples, mean, radius, seen, penalty)
            model = _with_level(model, level, tuning)
            state = nest_list("levels", [level.arrays() for level in model.levels])
            run.finish_step(bar, state, model)
    return model


def train_experts(
    rng: np.random.Generator,
    samples: Samples,
    mean: np.ndarray,
    radius: int,
    views: np.ndarray,
    penalty: float,
) -> Experts:
    """Train SVMs to rank each labelled point above places near it in the same picture."""
    truth, count = samples.truth.astype(np.complex64), len(samples.truth)
    pose, centre = fit_similarity(mean, truth)
    distances = np.array([(abs((truth - centre) / pose - view) ** 2).sum(1) for view in views])
    nearest_first = np.argsort(distances - distances.min(0), kind="stable")
    per_view = int(count * _VIEW_SHARE / len(views)) + 1
    jitter = np.exp(_POSE_JITTER * rng.standard_normal((count, 2)).view(np.complex128))
    framed = ((truth - centre) * jitter + centre).astype(np.complex64)
    offsets = _probe_offsets(rng, count)
    margins = np.minimum(abs(offsets[:, 1:]) / _FULL_MARGIN, 1)

    def solve(descriptors: np.ndarray, labelled: np.ndarray) -> list[np.ndarray]:
        weights = []
        for order in nearest_first:
            rows = order[labelled[order]][:per_view]
            gaps = (descriptors[rows, :1] - descriptors[rows, 1:]).reshape(-1, DESCRIPTOR_SIZE)
            scaled, weight = gaps * np.float32(1 / UNIT), penalty * max(len(gaps), DESCRIPTOR_SIZE)
            weights.append(solve_svm(scaled, margins[rows].ravel(), weight))
        return weights

    group = max(_DESCRIPTOR_BYTES // (offsets.size * DESCRIPTOR_SIZE * 2), 1)
    held = np.empty((min(group, len(mean)), *offsets.shape, DESCRIPTOR_SIZE), np.int16)
    solved: list[list[np.ndarray]] = []
    with ThreadPoolExecutor(get_threads()) as pool:
        for first in range(0, len(mean), group):
            points = truth[:, first : first + group].copy()
            table = samples.sources.table
            describe_probes(count, table, framed, mean, radius, points, offsets, held)
            solved += pool.map(solve, held, samples.labelled.T[first : first + group])
    return Experts.quantise(radius, views, np.swapaxes(solved, 0, 1) * (_SHARPNESS / UNIT))


def _with_level(model: LocalModel, level: Experts, samples: Samples) -> LocalModel:
    """Append a level, with the settings of the shape fit that suit the samples best."""
    shapes = model.fit(samples.sources, samples.starts)
    responses = level.respond(samples.sources, shapes, model.mean)
    if not model.levels:
        shapes = model.trials.consensus(responses, shapes, model.mean)

    def error(candidate: Experts) -> float:  # the root keeps a few failures from deciding
        misses = abs(model.constrain(candidate, responses, shapes) - samples.truth)
        return np.sqrt(np.average(misses, 1, samples.labelled)).mean()

    tried = [replace(level, noise=noise, robust=on) for noise in _NOISES for on in (True, False)]
    return replace(model, levels=(*model.levels, min(tried, key=error)))


def _probe_offsets(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return (count, 1 + negatives) offsets in nodes, the first of each row being 0.

    They are whole, so that the blur of interpolation can't tell positives from negatives.
    """
    steps = np.arange(-SIDE // 2, SIDE // 2 + 1)
    grid = (steps + 1j * steps[:, None]).ravel()
    odds = np.exp(-0.5 * (abs(grid) / _NEGATIVE_SPREAD) ** 2) * (grid != 0)
    negatives = rng.choice(grid, (count, _N_NEGATIVES), p=odds / odds.sum())
    return np.pad(negatives, ((0, 0), (1, 0))).astype(np.complex64)


def _views_of(shapes: np.ndarray, mean: np.ndarray, most: int) -> np.ndarray:
    """Return (V, N) shapes, evenly spaced along the first principal component of (n, N) shapes."""
    count = min(most, len(shapes) // _SHAPES_PER_VIEW)
    if count < 2:
        return mean[None]
    changes = (shapes[:: len(shapes) // 4096 + 1] - mean).astype(np.complex128).view(np.float64)
    variances, modes = np.linalg.eigh(changes.T @ changes / len(changes))
    mode = (modes[:, -1] * np.sqrt(variances[-1])).view(np.complex128)
    return mean + _VIEW_SPAN * (1 - 1 / count) * np.linspace(-1, 1, count)[:, None] * mode


def _check(radii: Sequence[int], pictures: int, views: int, penalty: float, prior: str) -> None:
    if not isinstance(radii, Sequence | np.ndarray) or not 1 <= len(radii) <= MAX_ITEMS:
        raise ValueError(f"radii must be a list of 1 to {MAX_ITEMS} numbers, not {radii!r}")
    for radius in radii:
        check_count("each radius", radius, MAX_RADIUS)
    check_count("pictures", pictures, 100_000)
    check_count("views", views, MAX_VIEWS)
    check_number("penalty", penalty, 1e-4, 1000)
    check_choice("prior", prior, KINDS)
