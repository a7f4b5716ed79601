"""Recover the 3-D mean face from 2-D labels: `python -m recipes.mean_face DATA`."""

import sys

import numpy as np

from fastlm.core.geometry import mean_shape, normalise_shapes
from fastlm.faces.pose import STIFF, fit_cameras
from fastlm.io.annotations import read_dataset
from fastlm.markup import FACE68

_ROUNDS = 100


def factorise(points: np.ndarray) -> np.ndarray:
    """Return the (k, 3) stiff points of (n, 68, 2) labels, as `pose.MEAN_FACE` holds them.

    Cameras and face are fitted in turns. Depth shows as points slide sideways in turned heads,
    and its scale as those heads narrow. Mirrored copies make the face symmetric.
    """
    mirrored = points[:, np.array(FACE68.mirror)] * [-1, 1]
    shapes = np.concatenate([points, mirrored])[:, STIFF]
    flat = mean_shape(shapes)
    shapes = normalise_shapes(shapes, flat).astype(np.float64)
    seen = shapes.transpose(0, 2, 1).reshape(-1, len(STIFF))
    # A hollow mask would fit as well: start with the middle nearest to the camera.
    face = np.column_stack([flat, abs(flat[:, 0])])
    for _ in range(_ROUNDS):
        axes, scales = fit_cameras(face, shapes)
        face = np.linalg.lstsq((axes * scales[:, None, None]).reshape(-1, 3), seen, None)[0].T
        # The average view becomes the frontal one.
        left, _, right = np.linalg.svd(axes.mean(0), full_matrices=False)
        frontal = left @ right
        face = face @ np.vstack([frontal, np.cross(*frontal)]).T
    return face / np.ptp(face[:, 0])


if __name__ == "__main__":
    for row in factorise(read_dataset(sys.argv[1]).points):
        print(f"{(row.round(3) + 0).tolist()},")
