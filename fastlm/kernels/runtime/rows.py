"""Rows of WIDTH float32 values, held in registers.

A row is three vectors, because LLVM takes a 48-lane vector apart at every turn of a loop.
"""

from typing import Any

import numpy as np

from fastlm.kernels.runtime.jit import inner
from fastlm.kernels.runtime.simd import load, splat, store, total

Row = tuple[Any, Any, Any]
LANES = 16
WIDTH = 3 * LANES


@inner
def zero_row() -> Row:
    zero = splat(np.float32(0), LANES)
    return zero, zero, zero


@inner
def get_row(array: np.ndarray, row: int) -> Row:
    at = np.intp(row) * WIDTH
    return (
        load(array, at, LANES),
        load(array, at + LANES, LANES),
        load(array, at + 2 * LANES, LANES),
    )


@inner
def set_row(array: np.ndarray, row: int, values: Row) -> None:
    at = np.intp(row) * WIDTH
    store(array, at, values[0])
    store(array, at + LANES, values[1])
    store(array, at + 2 * LANES, values[2])


@inner
def times(values: Row, scale: float) -> Row:
    return values[0] * scale, values[1] * scale, values[2] * scale


@inner
def add_times(start: Row, values: Row, scale: float) -> Row:
    return start[0] + values[0] * scale, start[1] + values[1] * scale, start[2] + values[2] * scale


@inner
def dot(first: Row, second: Row) -> float:
    return total(first[0] * second[0] + first[1] * second[1] + first[2] * second[2])
