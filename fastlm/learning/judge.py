"""Train the judge: a network stage that tells good fits from bad ones, for any fitter."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.special import expit

from fastlm.core.geometry import fit_similarity
from fastlm.kernels.runtime.jit import get_threads, serially
from fastlm.learning.network import Network, rate_at
from fastlm.learning.run import Run
from fastlm.learning.samples import Augmentation, Sampler
from fastlm.network.fitter import Fitter
from fastlm.network.stages import Stage, observe

GOOD = 0.1  # the largest error of a good fit, as a share of the outer-eye-corner distance
RADIUS = 38  # as the last stage of the method "fast", whose canvas the judge then shares
_BATCH, _N_BLANK = 48, 12
# Starts stray further than real boxes do, so that the fitter fails often enough to learn from.
_ROUGH = Augmentation(warped=0.5, occluded=0.35, blurred=0.5, shift=0.3, scale=0.2, roll=0.45)


def train_judge(
    sampler: Sampler, fitter: Fitter, run: Run, n_samples: int, radius: int = RADIUS
) -> Stage:
    """Minimise the log loss, which makes the outputs probabilities."""
    mean, radius = sampler.mean, sampler.radius(radius)
    landmarks = np.arange(len(mean), dtype=np.int64)
    network = Network(run.random(0, 0, 2), len(mean), len(mean), (16, 16), (32, 64))
    blanks = sampler.of_backgrounds()

    def examples(step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rng = run.random(step, 1, 2)
        samples, blank = sampler.draw(rng, _BATCH, _ROUGH), blanks.draw(rng, _N_BLANK, _ROUGH)
        shapes = fitter.fit(samples.sources, samples.starts)
        # A few also take on another shape's deformation, as a wrong fit to a hard face does.
        others = sampler.shapes[rng.integers(len(sampler.shapes), size=_BATCH)]
        share = rng.uniform(-1, 1, (_BATCH, 1)) * (rng.random((_BATCH, 1)) < 0.15)
        shapes += (others - mean) * share * fit_similarity(mean, shapes)[0]
        errors = abs(shapes - samples.truth) / samples.lengths
        targets = np.zeros((_BATCH + _N_BLANK, len(mean) + 1), np.float32)
        targets[:_BATCH, :-1] = (errors < GOOD) & ~samples.hidden
        targets[:_BATCH, -1] = np.average(errors, 1, samples.labelled) < GOOD
        weights = np.ones_like(targets)
        weights[:_BATCH, :-1], weights[:, -1] = samples.labelled, len(mean) / 4
        seen = (samples.sources, shapes), (blank.sources, fitter.fit(blank.sources, blank.starts))
        inputs = np.concatenate([observe(*pair, mean, radius, landmarks)[0] for pair in seen])
        return inputs, targets, weights

    n_steps, ahead = max(n_samples // _BATCH, 130), 2 * get_threads()
    with serially(), ThreadPoolExecutor(get_threads()) as pool:
        coming = {step: pool.submit(examples, step) for step in range(min(ahead, n_steps))}
        for step in run.progress(range(n_steps), desc="Scoring", unit="batch"):
            inputs, targets, weights = coming.pop(step).result()
            if step + ahead < n_steps:
                coming[step + ahead] = pool.submit(examples, step + ahead)
            results = network.forward(inputs)
            logits = np.s_[:, : 2 * len(mean) + 1 : 2]
            slopes = np.zeros_like(results)
            slopes[logits] = (expit(results[logits]) - targets) * weights
            network.backward(slopes, rate_at(step, n_steps), 0.05)
    return Stage(radius, landmarks, *network.finish())
