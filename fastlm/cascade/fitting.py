"""Fit with a cascade of network stages."""

from collections.abc import Mapping, Sequence

import numpy as np

from fastlm.core.nesting import nest_list, unnest_list
from fastlm.core.sources import Sources
from fastlm.network.stages import Packed, Stage


class Cascade:
    """The fitter of the methods "fast" and "sdm": network stages, coarse to fine."""

    def __init__(self, mean: np.ndarray, stages: Sequence[Stage]) -> None:
        if not stages:
            raise ValueError("a cascade needs at least one stage")
        self.mean, self.stages = mean, tuple(stages)
        self._packed = Packed(mean, stages, len(stages))

    def fit(self, sources: Sources, starts: np.ndarray) -> np.ndarray:
        shapes = starts.copy()
        self._packed.run(sources, shapes)
        return shapes

    def arrays(self) -> dict[str, np.ndarray]:
        return nest_list("stages", [stage.arrays() for stage in self.stages])

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], mean: np.ndarray) -> "Cascade":
        stored = unnest_list("stages", arrays)
        return cls(mean, [Stage.from_arrays(stage, len(mean)) for stage in stored])
