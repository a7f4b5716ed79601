"""The LSSA paper's equations, dense and as written, with samples as columns."""

import numpy as np


def neighbourhoods(points, n_neighbors):
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    return np.ascontiguousarray(distances.argsort(1)[:, : n_neighbors + 1])


def local_solution(points, members):
    """Return X, the repeated midpoint, and Eq. 9 without its leading T."""
    local = points[members].T
    midpoints = np.outer(local[:, 0], np.ones(len(members)))
    inverse = np.linalg.pinv(local @ local.T + midpoints @ midpoints.T, 1e-13)
    return local, midpoints, (local + midpoints).T @ inverse


def alignment_matrix(points, all_members):
    matrix = np.zeros((len(points), len(points)))
    for members in all_members:
        local, midpoints, solution = local_solution(points, members)
        a, b = solution @ local, solution @ midpoints
        select, eye = np.eye(len(points))[:, members], np.eye(len(members))
        matrix += select @ ((eye - a) @ (eye - a).T + (eye - b) @ (eye - b).T) @ select.T
    return matrix


def transform(points, all_members, embedding, query):
    closest = np.linalg.norm(points - query, axis=1).argmin()
    members = all_members[closest]
    local_map = embedding[members].T @ local_solution(points, members)[2]
    return embedding[closest] + local_map @ (query - points[closest])


def lasso_objective(atoms, target, penalty, codes):
    codes = codes.astype(np.float64)
    return np.square(target - codes @ atoms).sum() + penalty * abs(codes).sum()
