"""Head pose, from a 3-D mean face seen by a distant camera."""

import numpy as np

from fastlm.core.boxes import check_points
from fastlm.faces.mesh import is_mesh, rotations
from fastlm.markup import FACE68, Markup

# Expression hardly moves these. The jaw line is no use: its points slide as the head turns.
STIFF = (*range(27, 37), 39, 42, 45, 48, 51, 54)
# Their x (right), y (down) and z (away), in outer-eye-corner distances: face478's mean face, as
# `python -m recipes.face478` prints it.
MEAN_FACE = np.array(
    [
        [0.0, -0.362, -0.016],
        [0.0, -0.241, -0.103],
        [0.0, -0.132, -0.208],
        [0.0, 0.007, -0.292],
        [-0.143, 0.17, -0.045],
        [-0.068, 0.171, -0.084],
        [0.0, 0.174, -0.099],
        [0.068, 0.171, -0.084],
        [0.143, 0.17, -0.045],
        [-0.5, -0.322, 0.234],
        [-0.198, -0.306, 0.172],
        [0.198, -0.306, 0.172],
        [0.5, -0.322, 0.234],
        [-0.307, 0.408, 0.133],
        [0.0, 0.313, -0.102],
        [0.307, 0.408, 0.133],
    ]
)


def has_pose(markup: Markup) -> bool:
    """Tell whether `head_pose` knows these landmarks."""
    return is_mesh(markup) or (markup.name, markup.n_points) == (FACE68.name, FACE68.n_points)


def head_pose(points: np.ndarray, markup: Markup) -> np.ndarray:
    """Return the (n, 3) yaw, pitch and roll of (n, 68 or 478, 2) points; see `Faces.pose`."""
    if not has_pose(markup):
        raise ValueError(
            f"head pose needs the 68 or the 478 points, not {markup.name!r}; use face68 or face478"
        )
    if is_mesh(markup):
        axes = rotations(points)
    else:
        check_points(points)
        axes = fit_cameras(MEAN_FACE, points[:, STIFF].astype(np.float64))
    right, down = axes[:, 0], axes[:, 1]
    away = np.cross(right, down)
    # The rotation is roll @ yaw @ pitch, so turning the photo changes the roll alone.
    yaw = np.arctan2(away[:, 0], np.hypot(right[:, 0], down[:, 0]))
    pitch = np.arctan2(-away[:, 1], away[:, 2])
    roll = np.arctan2(down[:, 0], right[:, 0])
    return np.degrees(np.stack([yaw, pitch, roll], 1)).astype(np.float32)


def fit_cameras(face: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Fit scaled orthographic images of a (k, 3) face to (n, k, 2) shapes.

    Returns the first two rows of each rotation, (n, 2, 3).
    """
    face = face - face.mean(0)
    affine = (shapes - shapes.mean(1, keepdims=True)).transpose(0, 2, 1) @ np.linalg.pinv(face).T
    left, _, right = np.linalg.svd(affine, full_matrices=False)
    return left @ right
