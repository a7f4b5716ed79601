"""Steady a moving shape with the One Euro filter (Casiez, Roussel and Vogel, CHI 2012)."""

import numpy as np

from fastlm.kernels.one_euro import one_euro

# The cutoff at rest in Hz; its rise for each RMS radius a second; the cutoff of the velocity; and
# how many times the speed that the points' scatter alone would give is ignored as noise.
_TUNING = np.array(
    [
        [0.3, 30.0, 1.0, 1.5],  # the shift, turn and scale of the whole shape
        [0.3, 30.0, 1.0, 2.5],  # what each point does besides
    ]
)


class ShapeFilter:
    """A low-pass filter for a complex (N,) shape, whose cutoff rises with speed.

    Speeds are relative to the size of the shape, so it acts alike at any resolution. The whole
    shape's motion is filtered apart from each point's own: a nod then leaves the outline steady,
    and a blink passes though the head is still.
    """

    def __init__(self, shape: np.ndarray) -> None:
        self._state = np.zeros((3, len(shape)), np.complex128)
        self._state[0] = shape

    def update(self, shape: np.ndarray, interval: float) -> np.ndarray:
        """Take the shape seen `interval` (above 0) seconds after the last, and smooth it."""
        one_euro(self._state, shape, interval, _TUNING)
        return self._state[0].astype(np.complex64)
