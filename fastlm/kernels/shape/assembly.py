"""The sum of small dense blocks as a sparse matrix (Eq. 11 of the LSSA paper)."""

import numpy as np

from fastlm.kernels.runtime.jit import parallel

Array = np.ndarray


@parallel(grain=2048)
def sum_blocks(
    start: int,
    stop: int,
    neighbourhoods: Array,
    blocks: Array,
    firsts: Array,
    places: Array,
    columns: Array,
    values: Array,
) -> None:
    """Add up each row of the matrix.

    `places[firsts[row]:firsts[row + 1]]` are the flat indices at which `neighbourhoods` holds
    `row`. Its entries go to `columns` and the zeroed `values`, from `firsts[row] * size` on.
    """
    count, size = neighbourhoods.shape
    slots = np.full(count, -1)
    for row in range(start, stop):
        first = end = firsts[row] * size
        for place in places[firsts[row] : firsts[row + 1]]:
            block, member = divmod(place, size)
            for other in range(size):
                column = neighbourhoods[block, other]
                if slots[column] < first:
                    slots[column] = end
                    columns[end] = column
                    end += 1
                values[slots[column]] += blocks[block, member, other]
