"""Let the student label the real profiles that its teacher fails on."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from fastlm.core.geometry import fit_similarity
from fastlm.core.sources import Sources, sources_for
from recipes.face478.student import Frame

FAIRFACE_BOX = np.array([28.0, 44, 196, 212])
_N_STARTS = 9  # for the photo, and as many for its mirror image
_AGREEMENT = 0.13  # the mean distance between two fits of one face, in units of its frame
_QUORUM = 7  # on each side of the mirror
_LEAST_SCORE = 0.7

Fit = Callable[[Sources, np.ndarray], tuple[np.ndarray, np.ndarray]]  # as `Aligner.fit`


def pointing04(folder: Path) -> list[tuple[Path, np.ndarray]]:
    """Return each photo of Pointing'04 with its box around the face."""
    paths = sorted(folder.glob("Person*/*.jpg"))
    boxes = np.array([path.with_suffix(".txt").read_text().split()[-4:] for path in paths], float)
    corners = np.c_[boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2]
    return list(zip(paths, corners, strict=True))


def agreed_fit(
    fit: Fit, frame: Frame, mirror: np.ndarray, photo: np.ndarray, box: np.ndarray
) -> np.ndarray | None:
    """Return the mean of the best fits, if they agree under mirroring and changed starts."""
    rng, both = np.random.default_rng(0), [photo, photo[:, ::-1].copy()]

    def reflected(shapes: np.ndarray) -> np.ndarray:
        shapes = shapes.astype(np.complex64)
        shapes[_N_STARTS:] = photo.shape[1] - 1 - shapes[_N_STARTS:, mirror].conj()
        return shapes

    starts = frame.in_boxes(box, np.arange(2 * _N_STARTS) % len(frame.placed))
    for spread in 0.2, 0.1:
        shift, pose = spread * rng.standard_normal((2, 2 * _N_STARTS, 2)).view(complex)
        centres = starts.mean(1, keepdims=True)
        starts = reflected(
            (starts - centres) * np.exp(0.6 * pose) + centres + starts[0].std() * shift
        )
        fits, verdicts = fit(sources_for(both, np.repeat([0, 1], _N_STARTS), starts), starts)
        fits, scores = reflected(fits), verdicts[:, -1]
        near = abs(fits[:, None] - fits).mean(2) < _AGREEMENT * abs(
            fit_similarity(frame.narrow, fits)[0]
        )
        agree = near[(near @ scores**4).argmax()]
        shape = fits[agree].mean(0)
        starts = frame.over(shape[None])
    sure = agree.reshape(2, -1).sum(1).min() >= _QUORUM and scores[agree].mean() > _LEAST_SCORE
    return shape if sure else None
