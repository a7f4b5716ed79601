"""A linear SVM with the squared hinge loss, solved in the primal by Newton's method."""

import numpy as np

_MAX_STEPS = 50
_TOLERANCE = 1e-4


def solve_svm(rows: np.ndarray, margins: np.ndarray, penalty: float) -> np.ndarray:
    """Minimise `penalty * |w|^2 + sum(max(0, margins - rows @ w)^2)` for float32 (n, d) rows.

    A classifier's rows are its samples times their labels; a ranker's are differences of samples.
    """
    weights, slack = np.zeros(rows.shape[1]), margins.astype(np.float32)
    hessian = penalty * np.eye(len(weights))
    active: np.ndarray
    active = np.zeros(len(rows), bool)
    for _ in range(_MAX_STEPS):
        # After the first steps few rows cross the margin, so the Hessian is only amended.
        entering, leaving = rows[(slack > 0) & ~active], rows[(slack <= 0) & active]
        hessian += entering.T @ entering
        hessian -= leaving.T @ leaving
        active, losses = slack > 0, slack.clip(0)
        downhill = losses @ rows - penalty * weights
        step = np.linalg.solve(hessian, downhill)
        objective = penalty * weights @ weights + losses @ losses
        if step @ downhill <= _TOLERANCE * objective:
            break
        gains = rows @ step.astype(np.float32)
        for share in 0.5 ** np.arange(20, dtype=np.float32):
            tried, losses = weights + share * step, (slack - share * gains).clip(0)
            if penalty * tried @ tried + losses @ losses < objective:
                break
        weights, slack = tried, slack - share * gains
    return weights
