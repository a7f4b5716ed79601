"""Measure a model on labels of another markup, and against true rotations."""

import numpy as np
from scipy.spatial.transform import Rotation

_PENALTIES = 10.0 ** np.arange(-7, -1.9, 0.5)
_FOLDS = 5


def measuring_map(points, truth):
    """Return the (P, 68) weights that make each label an affine mix of a model's (n, P, 2) points.

    It is ridge regression, with the penalty chosen by cross-validation on these same faces. Those
    with NaN points are left out. Such a map has the labels' terms, and is only for measuring.
    """
    found = ~np.isnan(points[:, 0, 0])
    points, truth = points[found].astype(float), truth[found]
    centres, sizes = points.mean(1, keepdims=True), np.ptp(truth, axis=1).prod(1) ** 0.5
    given, wanted = (
        np.hstack((each - centres) / sizes[:, None, None]).T for each in (points, truth)
    )

    def ridge(rows, penalties):
        variances, axes = np.linalg.eigh(given[rows].T @ given[rows] / rows.sum())
        products = axes.T @ given[rows].T @ wanted[rows] / rows.sum()
        return axes @ (products / (variances[:, None] + penalties[:, None, None]))

    folds = np.arange(len(given)) // 2 % _FOLDS
    misses = sum(
        abs(given[folds == k] @ ridge(folds != k, _PENALTIES) - wanted[folds == k]).sum((1, 2))
        for k in np.unique(folds)
    )
    weights = ridge(folds >= 0, _PENALTIES[[misses.argmin()]])[0]
    return weights + (1 - weights.sum(0)) / len(weights)


def rotations_of(faces):
    """Return the (n, 3, 3) matrices of `faces.pose()`."""
    yaw, pitch, roll = faces.pose().T
    return Rotation.from_euler("xyz", np.c_[-pitch, -yaw, roll], degrees=True).as_matrix()


def pose_offset(rotations, truth):
    """Return the constant turn between a model's idea of a level head and the labels'."""
    turns = (rotations.swapaxes(1, 2) @ truth)[~np.isnan(rotations[:, 0, 0])]
    return Rotation.from_matrix(turns).mean().as_matrix()


def pose_errors(rotations, truth):
    """Return the angle between each pair of rotations, in degrees."""
    return np.degrees(np.arccos((((rotations * truth).sum((1, 2)) - 1) / 2).clip(-1, 1)))
