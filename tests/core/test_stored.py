import numpy as np
import pytest

from fastlm.core.stored import take


def test_returns_a_contiguous_array_within_inclusive_limits():
    table = np.arange(6, dtype=np.int32).reshape(2, 3).T
    taken = take({"table": table}, "table", np.int32, (None, 2), 0, 5)
    assert taken.flags.c_contiguous
    np.testing.assert_array_equal(taken, table)


def test_keeps_scalars_and_empty_arrays():
    assert take({"a": np.float32(2)}, "a", np.float32, (), 0, 3).shape == ()
    assert take({"a": np.zeros((0, 2))}, "a", np.float64, (None, 2), 0, -1).shape == (0, 2)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "missing"),
        ({"a": np.zeros(2)}, "must be float32"),
        ({"a": np.zeros(2, np.dtype("f4").newbyteorder())}, "must be float32"),
        ({"a": np.zeros(3, "f4")}, "shape"),
        ({"a": np.zeros((2, 1), "f4")}, "shape"),
        ({"a": np.float32([0, np.nan])}, "NaN"),
        ({"a": np.float32([0, -1])}, "below"),
        ({"a": np.float32([0, 2])}, "above"),
    ],
)
def test_refuses(arrays, message):
    with pytest.raises(ValueError, match=message):
        take(arrays, "a", np.float32, (2,), 0, 1)
