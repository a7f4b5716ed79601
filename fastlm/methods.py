"""The methods that a model can use, by name. Their modules load on first use."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, Protocol

import numpy as np

from fastlm.sources import Sources

# The class of each method's fitter, and its `trainer(sampler, run, **settings)`.
METHODS = {
    "fast": ("cascade.stages:Cascade", "cascade.train_fast:train_fast"),
    "sdm": ("cascade.stages:Cascade", "cascade.train_sdm:train_sdm"),
    "sparse": ("cascade.sparse:SparseCascade", "cascade.train_sparse:train_sparse"),
    "clm": ("clm.fitting:LocalModel", "clm.training:train_clm"),
}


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


def _resolve(method: str, column: int) -> Any:
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"the method must be one of {', '.join(METHODS)}, not {method!r:.40}")
    return resolve_name(f"fastlm.{METHODS[method][column]}")


def fitter_class(method: str) -> type[Fitter]:
    return _resolve(method, 0)


def trainer(method: str) -> Any:
    return _resolve(method, 1)
