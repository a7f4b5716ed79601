"""Checks on arrays that come from a file. Kernels check no bounds, so nothing else guards them."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike


def take(
    arrays: Mapping[str, np.ndarray],
    name: str,
    dtype: DTypeLike,
    shape: Sequence[int | None],
    low: float | None = None,
    high: float | None = None,
) -> np.ndarray:
    """Return `arrays[name]`, C-contiguous, or raise a ValueError that says what is wrong with it.

    It must have exactly this dtype and shape (None stands for any length), be finite, and lie
    within `low` and `high`, both inclusive.
    """
    if name not in arrays:
        raise ValueError(f"array {name!r} is missing")
    array = np.asarray(arrays[name], order="C")
    if array.dtype != dtype:
        raise ValueError(f"array {name!r} must be {np.dtype(dtype)}, not {array.dtype}")
    if array.ndim != len(shape) or any(
        wanted not in (None, length) for wanted, length in zip(shape, array.shape, strict=True)
    ):
        expected = ", ".join("any" if length is None else str(length) for length in shape)
        raise ValueError(f"array {name!r} must have shape ({expected}), not {array.shape}")
    if array.dtype.kind in "fc" and not np.isfinite(array).all():
        raise ValueError(f"array {name!r} holds NaN or infinity")
    if array.size and low is not None and array.min().item() < low:
        raise ValueError(f"array {name!r} holds {array.min()}, below the limit of {low}")
    if array.size and high is not None and array.max().item() > high:
        raise ValueError(f"array {name!r} holds {array.max()}, above the limit of {high}")
    return array
