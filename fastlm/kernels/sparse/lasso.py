"""The l1 fit of Eq. 15 by coordinate descent, with the residual held in vector registers."""

import numpy as np

from fastlm.kernels.runtime.jit import inner
from fastlm.kernels.runtime.rows import add_times, dot, get_row

Array = np.ndarray
_SWEEPS = 6  # over the non-zero coefficients, between two looks at all atoms


@inner
def descend(
    atoms: Array,
    target: Array,
    penalty: float,
    tolerance: float,
    max_rounds: int,
    codes: Array,
    inverse_norms: Array,
    active: Array,
) -> None:
    """Minimise `|target - codes @ atoms|^2 + penalty * |codes|_1` over `len(codes)` atoms.

    It stops when the duality gap is below `tolerance` times the objective.
    The last two arrays are scratch, at least as long as `codes`.
    """
    threshold = np.float32(penalty / 2)
    residual = get_row(target, 0)
    for index in range(len(codes)):
        atom = get_row(atoms, index)
        inverse_norms[index] = 1 / max(dot(atom, atom), np.float32(1e-20))
        codes[index] = 0
    for _ in range(max_rounds):
        count, steepest, length = 0, threshold, np.float32(0)
        for index in range(len(codes)):
            slope = abs(dot(get_row(atoms, index), residual))
            steepest = max(steepest, slope)
            length += abs(codes[index])
            active[count] = index
            count += (slope > threshold) | (codes[index] != 0)
        squared, shrink = dot(residual, residual), threshold / steepest
        objective = squared + penalty * length
        dual = shrink * (2 * dot(residual, get_row(target, 0)) - shrink * squared)
        if objective - dual <= tolerance * objective:
            return
        for _ in range(_SWEEPS):
            kept = 0
            for place in range(count):
                index = active[place]
                atom = get_row(atoms, index)
                old, limit = codes[index], threshold * inverse_norms[index]
                free = old + dot(atom, residual) * inverse_norms[index]
                codes[index] = new = free - max(min(free, limit), -limit)
                residual = add_times(residual, atom, old - new)
                active[kept] = index
                kept += new != 0
            count = kept
