"""One step of a One Euro filter on a shape."""

import math

import numpy as np

from fastlm.kernels.jit import inner, kernel

# Columns of the tuning: see `fastlm.smoothing`.
REST_CUTOFF, RISE, VELOCITY_CUTOFF, NOISE = range(4)


@inner
def _share(cutoff: float, interval: float) -> float:
    """Return how much of a new sample a low-pass filter takes."""
    return 1 - math.exp(-2 * math.pi * cutoff * interval)


@inner
def _followed(tuning: np.ndarray, speed: float, scatter: float, interval: float) -> float:
    """Return the share of a move to take, at a speed and a scatter in RMS radii."""
    kept = _share(tuning[VELOCITY_CUTOFF], interval)
    noise_speed = tuning[NOISE] * scatter / interval * math.sqrt(kept / (2 - kept))
    return _share(tuning[REST_CUTOFF] + tuning[RISE] * max(speed - noise_speed, 0.0), interval)


@kernel
def one_euro(state: np.ndarray, shape: np.ndarray, interval: float, tuning: np.ndarray) -> None:
    """Move the filter toward a complex shape.

    `state` is (3, N) complex128: the smooth shape, the velocities of its points in the similarity
    motion of the whole, and their own. `tuning` has a row for each of those two motions.
    """
    smooth, common, own = state[0], state[1], state[2]
    count = shape.size
    centre = shift = turn = 0j
    for point in range(count):
        centre += smooth[point] * (1 / count)
        shift += (shape[point] - smooth[point]) * (1 / count)
    spread = 1e-12
    for point in range(count):
        arm = smooth[point] - centre
        spread += (arm * arm.conjugate()).real
        turn += (shape[point] - smooth[point] - shift) * arm.conjugate()
    turn *= 1 / spread
    radius = math.sqrt(spread / count)

    kept = _share(tuning[0, VELOCITY_CUTOFF], interval)
    energy = scatter = 0.0
    for point in range(count):
        move = shift + turn * (smooth[point] - centre)
        common[point] += (move * (1 / interval) - common[point]) * kept
        energy += (common[point] * common[point].conjugate()).real
        scatter += abs(shape[point] - smooth[point] - move) / (count * radius)
    followed = _followed(tuning[0], math.sqrt(energy / spread), scatter, interval)

    kept = _share(tuning[1, VELOCITY_CUTOFF], interval)
    for point in range(count):
        move = shift + turn * (smooth[point] - centre)
        rest = shape[point] - smooth[point] - move
        own[point] += (rest * (1 / interval) - own[point]) * kept
        speed = abs(own[point]) / radius
        smooth[point] += move * followed + rest * _followed(tuning[1], speed, scatter, interval)
