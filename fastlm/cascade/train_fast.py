"""Train network stages together, on samples that are never seen twice."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from fastlm.cascade.fitting import Cascade
from fastlm.core.checks import check_count
from fastlm.core.geometry import spread_landmarks
from fastlm.core.nesting import nest_list, unnest_list
from fastlm.kernels.runtime.jit import get_threads, serially
from fastlm.learning.network import Network, rate_at
from fastlm.learning.run import Run
from fastlm.learning.samples import Augmentation, Sampler, Samples, borrow_misses
from fastlm.network.layers import padded
from fastlm.network.stages import Stage, observe


class Plan(NamedTuple):
    """The design of a stage."""

    radius: int
    n_landmarks: int | None  # None for all
    local: tuple[int, ...]
    joint: tuple[int, ...]


PLANS = (
    Plan(12, 16, (32, 16), (64, 256)),
    Plan(17, 24, (32, 16), (64, 256)),
    Plan(24, 40, (32, 16), (96, 256)),
    Plan(38, None, (32, 16), (96, 128)),
)
BATCH = 128
DECAY = 0.1
BORROWED = 0.5
_ROUND = 400  # steps between checkpoints


class Learner:
    def __init__(self, rng: np.random.Generator, sampler: Sampler, plan: Plan) -> None:
        self.mean, self.radius = sampler.mean, sampler.radius(plan.radius)
        self.landmarks = spread_landmarks(self.mean, plan.n_landmarks)
        # Few landmarks need no wide layers, which would dominate the time of a small training.
        needed = max(padded(2 * len(self.mean)), 32)
        joint = min(plan.joint[0], needed), min(plan.joint[1], 4 * needed)
        self.network = Network(rng, len(self.landmarks), len(self.mean), plan.local, joint)

    def learn(self, samples: Samples, rate: float, rng: np.random.Generator) -> Samples:
        """Take one step on the mean point distance; return the samples for the next stage."""
        shapes, n_values = samples.starts, 2 * len(self.mean)
        inputs, strides = observe(samples.sources, shapes, self.mean, self.radius, self.landmarks)
        results = self.network.forward(inputs)
        moved = shapes + results[:, :n_values].view(np.complex64) * strides
        misses = (moved - samples.truth) / strides
        weights = samples.labelled * (abs(strides) / samples.lengths)
        slopes = np.zeros_like(results)
        slopes[:, :n_values].view(np.complex64)[:] = misses * (weights / (abs(misses) + 0.02))
        self.network.backward(slopes, rate, DECAY)
        return samples._replace(
            starts=borrow_misses(moved, samples.truth, self.mean, BORROWED, rng)
        )

    def finish(self) -> Stage:
        return Stage(self.radius, self.landmarks, *self.network.finish())


def train_fast(sampler: Sampler, run: Run, epochs: int = 200) -> Cascade:
    """Train on `epochs` new samples of each object."""
    check_count("epochs", epochs)
    learners = [Learner(run.random(index), sampler, plan) for index, plan in enumerate(PLANS)]
    n_samples = epochs * max(len(sampler.crops.shapes), 32)  # tiny sets still need enough steps
    batch = int(np.clip(n_samples // 500, 32, BATCH))
    return teach(learners, sampler, run, -(-n_samples // batch), batch, Augmentation())


def teach(
    learners: list[Learner], sampler: Sampler, run: Run, n_steps: int, batch: int, how: Augmentation
) -> Cascade:
    """Train the stages together, from the weights that they have."""
    done = 0
    if run.resumed:
        done = int(run.resumed["done"])
        for learner, state in zip(learners, unnest_list("networks", run.resumed), strict=True):
            learner.network.restore(state)

    def work(place: int, step: int, samples: Samples | None) -> Samples:
        rng = run.random(place, step, 1)
        if samples is None:
            return sampler.draw(rng, batch, how)
        return learners[place - 1].learn(samples, rate_at(step, n_steps), rng)

    def cascade() -> Cascade:
        return Cascade(sampler.mean, [learner.finish() for learner in learners])

    longest_first = 0, *range(len(learners), 0, -1)
    bar = run.progress(total=n_steps, initial=done, desc="Training", unit="batch")
    with bar, serially(), ThreadPoolExecutor(get_threads()) as pool:
        for first in range(done, n_steps, _ROUND):
            stop = min(first + _ROUND, n_steps)
            # A conveyor: while one batch is drawn, each stage learns from an earlier one. No two
            # threads share a sum, so the result doesn't depend on how many there are.
            belt: dict[int, Samples] = {}
            for tick in range(first, stop + len(learners)):
                places = [p for p in longest_first if first <= tick - p < stop]
                jobs = {p: pool.submit(work, p, tick - p, belt.get(p)) for p in places}
                belt = {place + 1: job.result() for place, job in jobs.items()}
                bar.update(tick < stop)
            state = nest_list("networks", [each.network.state() for each in learners])
            run.finish_step(bar, {**state, "done": np.array(stop)}, cascade(), 0)
    return cascade()
