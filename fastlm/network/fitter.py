"""What a model needs of its method."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from fastlm.core.sources import Sources


class Fitter(Protocol):
    """Moves complex64 (n, N) shapes onto the objects in their images.

    A fitter with a method `refine(sources, shapes)` can also start from points that are nearly
    right. The others start again from the mean shape, laid over those points.
    """

    def fit(self, sources: Sources, starts: np.ndarray) -> np.ndarray:
        """Return new shapes, from the mean shape as placed by a box."""

    def arrays(self) -> dict[str, np.ndarray]: ...

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], mean: np.ndarray) -> "Fitter":
        """Rebuild it, raising a ValueError for anything that a kernel could not safely read."""
