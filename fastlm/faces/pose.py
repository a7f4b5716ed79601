"""Head pose, from a 3-D mean face seen by a distant camera."""

import numpy as np

from fastlm.core.boxes import MAX_COORDINATE
from fastlm.markup import FACE68, Markup

# Expression hardly moves these. The jaw line is no use: its points slide as the head turns.
STIFF = (*range(27, 37), 39, 42, 45, 48, 51, 54)
# Their x (right), y (down) and z (away), in outer-eye-corner distances. To rebuild:
# python -m recipes.mean_face 300w/train
MEAN_FACE = np.array(
    [
        [0.0, -0.362, -0.053],
        [0.0, -0.226, -0.124],
        [0.0, -0.091, -0.204],
        [0.0, 0.048, -0.281],
        [-0.168, 0.143, -0.054],
        [-0.087, 0.172, -0.092],
        [0.0, 0.197, -0.115],
        [0.087, 0.172, -0.092],
        [0.168, 0.143, -0.054],
        [-0.5, -0.345, 0.194],
        [-0.212, -0.325, 0.129],
        [0.212, -0.325, 0.129],
        [0.5, -0.345, 0.194],
        [-0.319, 0.398, 0.228],
        [0.0, 0.348, -0.035],
        [0.319, 0.398, 0.228],
    ]
)


def has_pose(markup: Markup) -> bool:
    """Tell whether `head_pose` knows these landmarks."""
    return markup.name == FACE68.name and markup.n_points == FACE68.n_points


def head_pose(points: np.ndarray, markup: Markup) -> np.ndarray:
    """Return the (n, 3) yaw, pitch and roll of (n, 68, 2) points; see `Faces.pose`."""
    if not has_pose(markup):
        raise ValueError(
            f"head pose needs the 68-point face markup, not {markup.name!r}; use face68"
        )
    if not (abs(points) <= MAX_COORDINATE).all():
        raise ValueError(f"points must be finite, and within {MAX_COORDINATE:,.0f} pixels")
    axes = fit_cameras(MEAN_FACE, points[:, STIFF].astype(np.float64))[0]
    right, down = axes[:, 0], axes[:, 1]
    away = np.cross(right, down)
    # The rotation is roll @ yaw @ pitch, so turning the photo changes the roll alone.
    yaw = np.arctan2(away[:, 0], np.hypot(right[:, 0], down[:, 0]))
    pitch = np.arctan2(-away[:, 1], away[:, 2])
    roll = np.arctan2(down[:, 0], right[:, 0])
    return np.degrees(np.stack([yaw, pitch, roll], 1)).astype(np.float32)


def fit_cameras(face: np.ndarray, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit scaled orthographic images of a (k, 3) face to (n, k, 2) shapes.

    Returns the first two rows of each rotation, (n, 2, 3), and the (n,) scales.
    """
    face = face - face.mean(0)
    affine = (shapes - shapes.mean(1, keepdims=True)).transpose(0, 2, 1) @ np.linalg.pinv(face).T
    left, stretches, right = np.linalg.svd(affine, full_matrices=False)
    return left @ right, stretches.mean(1)
