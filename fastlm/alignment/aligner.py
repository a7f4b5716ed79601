"""A fitter together with the judge that scores its fits."""

import numpy as np

from fastlm.cascade.fitting import Cascade
from fastlm.core.geometry import lay_over
from fastlm.core.sources import Sources
from fastlm.network.fitter import Fitter
from fastlm.network.stages import Packed, Stage

DOUBTFUL = 0.7  # a cascade starts again where it scores less than this
_TURNS = np.exp(1j * np.radians([-35, 35])).astype(np.complex64)


class Aligner:
    """Fits and scores complex64 (n, N) shapes.

    Each call returns the shapes and (n, N + 1) verdicts: every landmark's confidence, then the
    score.
    """

    def __init__(self, fitter: Fitter, judge: Stage, mean: np.ndarray) -> None:
        self.fitter, self.judge, self.mean = fitter, judge, mean
        # A cascade and its judge run as one compiled call, and can share a canvas.
        stages = fitter.stages if isinstance(fitter, Cascade) else ()
        self._joined = bool(stages)
        self._packed = Packed(mean, [*stages, judge], len(stages))

    def fit(self, sources: Sources, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit once, from placements of the mean shape."""
        shapes = starts.copy() if self._joined else self.fitter.fit(sources, starts)
        return shapes, self._packed.run(sources, shapes)

    def fit_well(self, sources: Sources, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit, then try doubtful faces again from the result and from turned starts."""
        shapes, verdicts = self.fit(sources, starts)
        if not self._joined or min(verdicts[:, -1].tolist(), default=1) >= DOUBTFUL:
            return shapes, verdicts
        rows = np.flatnonzero(verdicts[:, -1] < DOUBTFUL)
        centres = starts[rows].mean(1, keepdims=True)
        turned = [(starts[rows] - centres) * turn + centres for turn in _TURNS]
        again = np.concatenate([lay_over(self.mean, shapes[rows]), *turned])
        tried, judged = self.fit(sources.take(np.tile(rows, len(turned) + 1)), again)
        tried = np.concatenate([shapes[rows], tried])
        judged = np.concatenate([verdicts[rows], judged])
        best = judged[:, -1].reshape(-1, len(rows)).argmax(0) * len(rows) + np.arange(len(rows))
        shapes[rows], verdicts[rows] = tried[best], judged[best]
        return shapes, verdicts

    def refine(self, sources: Sources, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit once, from shapes that are nearly right."""
        if not hasattr(self.fitter, "refine"):
            return self.fit(sources, lay_over(self.mean, shapes))
        shapes = self.fitter.refine(sources, shapes)
        return shapes, self._packed.run(sources, shapes)
