"""Place the 68 points on the mesh, from what each of them means. No label is fitted.

Most are corners, or lie evenly along a line that the mesh has too. The nose has no such lines, so
its points lie where ICT-FaceKit has them on its own head.
"""

from pathlib import Path

import numpy as np

from fastlm.core.geometry import as_complex, fit_similarity
from recipes.face478.meshes import OVAL, Topology

# Points of the left half and the middle, evenly along the mean of some lines of the mesh.
_LINES = (
    (range(8, -1, -1), [OVAL[18:30]]),
    (range(17, 22), [[70, 63, 105, 66, 107], [46, 53, 52, 65, 55]]),
    (range(36, 40), [[33, 246, 161, 160, 159, 158, 157, 173, 133]]),
    ((36, 41, 40, 39), [[33, 7, 163, 144, 145, 153, 154, 155, 133]]),
    ((48, 49, 50), [[61, 185, 40, 39, 37]]),  # to the peak of the lip
    ((48, 59, 58), [[61, 146, 91, 181, 84]]),  # to the point below that peak
)
_VERTICES = {51: 0, 57: 17, 60: 78, 61: 82, 62: 13, 66: 14, 67: 87}
# From ICT-FaceKit's README: its vertices of the nose, and of points that both heads name.
_ICT_NOSE = {27: 978, 28: 4527, 29: 4942, 30: 4857, 31: 1140, 32: 2075, 33: 1147}
_ICT_SHARED = {1507: 33, 1528: 133, 3742: 362, 3721: 263, 1147: 2, 0: 0}
_INNERMOST = 0.3  # of a jaw point's distance from the middle: how far it may slide over the cheek
_EACH = np.eye(478)


def _along(mixes: np.ndarray, mean: np.ndarray, count: int) -> np.ndarray:
    """Return `count` evenly spaced mixes of the mesh's points, along a line of such mixes."""
    lengths = np.r_[0, np.linalg.norm(np.diff(mixes @ mean, axis=0), axis=1).cumsum()]
    places = np.linspace(0, lengths[-1], count)
    return np.array([np.interp(places, lengths, column) for column in mixes.T]).T


def _across_cheek(
    jaw: np.ndarray, mean: np.ndarray, triangles: np.ndarray, count: int
) -> np.ndarray:
    """Return mixes on the level line that runs from a jaw point toward the nose."""
    x, y, _ = jaw @ mean
    first, second = triangles.ravel(), np.roll(triangles, 1, 1).ravel()
    shares = ((y - mean[first, 1]) / (mean[second, 1] - mean[first, 1] + 1e-12))[:, None]
    crossed = ((shares > 0) & (shares < 1))[:, 0]
    mixes = (_EACH[first] * (1 - shares) + _EACH[second] * shares)[crossed]
    mixes = mixes[mixes @ mean[:, 0] / x > _INNERMOST]
    bearings = np.arctan2(abs(mixes @ mean[:, 0]), 10 - mixes @ mean[:, 2])
    return _along(np.vstack([jaw, mixes[np.argsort(-bearings)]]), mean, count)


def ibug_mixes(
    head: Path,
    topology: Topology,
    mean: np.ndarray,
    mirror: np.ndarray,
    n_sliding: int,
    n_places: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (68, 478) weights of the points, and (2, n_sliding, n_places, 478) for the jaw.

    The first and the last `n_sliding` points of the jaw may slide to the face's outline.
    """
    lines = (line.split()[1:] for line in head.read_text().splitlines() if line.startswith("v "))
    theirs = as_complex(np.array(list(lines), float)).conj()
    a, b = fit_similarity(theirs[list(_ICT_SHARED)], as_complex(mean[list(_ICT_SHARED.values())]))
    shares = np.array([(i, j, 8 - i - j) for i in range(9) for j in range(9 - i)]) / 8
    surface = np.einsum("sc,tcp->tsp", shares, _EACH[topology.triangles]).reshape(-1, 478)
    weights = np.zeros((68, 478))
    for point, vertex in _ICT_NOSE.items():
        weights[point] = surface[abs(surface @ as_complex(mean) - a * theirs[vertex] - b).argmin()]
    for members, edges in _LINES:
        weights[list(members)] = _along(_EACH[edges].mean(0), mean, len(members))
    weights[list(_VERTICES)] = _EACH[list(_VERTICES.values())]
    weights += weights[mirror][:, topology.mirror]
    weights /= weights.sum(1, keepdims=True)
    left = np.array(
        [_across_cheek(jaw, mean, topology.triangles, n_places) for jaw in weights[:n_sliding]]
    )
    return weights.astype(np.float32), np.array([left, left[..., topology.mirror]], np.float32)
