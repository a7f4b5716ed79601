import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from references import sparse as naive
from sklearn.linear_model import orthogonal_mp

from fastlm.kernels.runtime.jit import kernel
from fastlm.kernels.sparse.omp import UNLIMITED, aligned_zeros, prepare, pursue
from fastlm.sparse import MAX_ATOMS, omp

both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def problem(n_signals, dimension, n_atoms, dtype=np.float64, seed=0):
    random = np.random.default_rng(seed)
    dictionary = naive.unit_rows(random.standard_normal((n_atoms, dimension)))
    return random.standard_normal((n_signals, dimension)).astype(dtype), dictionary.astype(dtype)


def assert_same_codes(codes, expected):
    assert_array_equal(codes.toarray() != 0, expected != 0)
    tolerance = 1e-4 if codes.dtype == np.float32 else 1e-9
    assert_allclose(codes.toarray(), expected, rtol=tolerance, atol=tolerance)


@both_types
@pytest.mark.parametrize("size", [(64, 256, 8), (136, 512, 6), (2176, 256, 10), (21, 70, 5)])
def test_agrees_with_scikit_learn(size, dtype):
    signals, dictionary = problem(100, *size[:2], dtype)
    codes = omp(signals, dictionary, size[2])
    expected = orthogonal_mp(
        dictionary.T.astype(float),
        signals.T.astype(float),
        n_nonzero_coefs=size[2],
        precompute=True,
    )
    assert codes.dtype == dtype
    assert codes.has_canonical_format
    assert_same_codes(codes, expected.T)


@both_types
def test_residual_stop_agrees_with_scikit_learn(dtype):
    signals, dictionary = problem(60, 32, 100, dtype)
    expected = orthogonal_mp(dictionary.T.astype(float), signals.T.astype(float), tol=2.0**2)
    assert_same_codes(omp(signals, dictionary, max_residual=2), expected.T)


@given(
    st.tuples(st.integers(1, 55), st.integers(4, 40), st.integers(1, 140)),
    st.integers(1, 12),
    st.sampled_from([None, 0.5, 3.0]),
    st.integers(0, 1000),
)
def test_agrees_with_reference_on_scaled_zero_and_repeated_atoms(size, most, residual, seed):
    signals, dictionary = problem(*size, seed=seed)
    random = np.random.default_rng(seed)
    dictionary *= 10 ** random.uniform(-2, 2, (len(dictionary), 1))
    dictionary = dictionary[random.integers(len(dictionary), size=len(dictionary))]
    dictionary[random.random(len(dictionary)) < 0.2] = 0
    expected = naive.omp(signals, dictionary, most, residual or 0)
    assert_same_codes(omp(signals, dictionary, most, max_residual=residual), expected)


@both_types
def test_exact_signals_take_no_extra_atoms(dtype):
    _, dictionary = problem(0, 64, 100, dtype)
    expected = np.zeros((40, 100), dtype)
    for row in range(1, 40):
        expected[row, [row, row + 50]] = 3, -1
    assert_same_codes(omp(expected @ dictionary, dictionary, 10), expected)


@both_types
def test_dictionary_of_low_rank_gives_the_projection(dtype):
    signals, span = problem(200, 30, 5)
    dictionary = problem(80, 5, 1, seed=1)[0] @ span
    codes = omp(signals.astype(dtype), dictionary, 20)
    assert np.diff(codes.indptr).max() == 5
    assert_allclose(codes @ dictionary, signals @ np.linalg.pinv(span) @ span, atol=1e-4)


@both_types
@pytest.mark.parametrize("residual", [100, 1, 1e-2, 1e-3])
def test_residual_is_met(dtype, residual):
    signals, dictionary = problem(200, 24, 200, dtype)
    codes = omp(signals, dictionary, max_residual=residual)
    assert np.linalg.norm(signals - codes @ dictionary, axis=1).max() <= residual
    assert (codes.nnz == 0) == (residual == 100)


@pytest.mark.parametrize("scale", [2.0**-80, 2.0**80])
def test_scale_changes_no_choice(scale):
    signals, dictionary = problem(20, 16, 40, np.float32)
    expected = omp(signals, dictionary, max_residual=1).toarray()
    assert_same_codes(omp(signals * scale, dictionary * scale, max_residual=scale), expected)


@both_types
def test_code_is_the_same_in_any_batch(dtype, monkeypatch):
    signals, dictionary = problem(2500, 37, 90, dtype)
    whole = omp(signals, dictionary, 9, max_residual=3).toarray()
    monkeypatch.setattr("fastlm.sparse._CHUNK_ELEMENTS", 1)
    for rows in (slice(0), slice(7, 8), slice(5, 2400), slice(None, None, -3)):
        assert_array_equal(omp(signals[rows], dictionary, 9, max_residual=3).toarray(), whole[rows])


def test_accepts_lists_integers_and_any_layout():
    assert_allclose(omp([[3, 0, 4]], [[0, 0, 2], [1, 0, 0]], 5).toarray(), [[2, 3]])
    signals, dictionary = problem(9, 8, 20)
    codes = omp(np.asfortranarray(signals), dictionary.astype(">f8"), np.int64(3))
    assert_same_codes(codes, naive.omp(signals, dictionary, 3))


def test_memory_follows_the_codes_for_a_million_signals():
    signal, dictionary = problem(1, 32, 64, np.float32)
    omp(signal, dictionary, 1)
    tracemalloc.start()
    codes = omp(np.broadcast_to(signal, (1_000_000, 32)), dictionary, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert codes.nnz == 1_000_000
    assert peak < 64e6  # all signals would take 128 MB, and their correlations 256 MB


@kernel
def code_one(correlations, gram, noise, support, weights):
    basis = aligned_zeros(len(support), len(gram), gram)
    return pursue(correlations, gram, noise, UNLIMITED, basis, support, weights)


def test_another_kernel_can_code_one_signal():
    signals, dictionary = problem(1, 20, 50, np.float32)
    prepared = prepare(3 * dictionary)
    correlations = np.zeros(len(prepared.gram), np.float32)
    correlations[:50] = dictionary @ signals[0]
    support, weights = np.empty(4, np.int32), np.empty(4, np.float32)
    assert code_one(correlations, prepared.gram, prepared.noise, support, weights) == 4
    expected = naive.omp(signals, 3 * dictionary, 4)[0, support]
    assert_allclose(weights / prepared.lengths[support], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"signals": np.ones(3)}, "signals must have shape"),
        ({"signals": np.ones((2, 4))}, "must both be rows"),
        ({"signals": np.ones((2, 3), complex)}, "real numbers"),
        ({"signals": [[1, 2, 3], [0, np.nan, 0]]}, "signal 1 holds NaN"),
        ({"signals": np.float32([[np.inf, 2, 3]])}, "signal 0 holds NaN or infinity"),
        ({"signals": [[1e200, 0, 0]]}, "signal 0 is too long"),
        ({"dictionary": [[1, 0, 0], [0, np.nan, 0]]}, "atom 1 holds NaN"),
        ({"dictionary": [[np.inf, 0, 0]]}, "atom 0 holds NaN"),
        ({"dictionary": [[1e-60, 0, 0]]}, "atom 0 is too long or short for float32"),
        ({"signals": np.float32([[1e25, 0, 0]]), "dictionary": [[1e-25, 0, 0]]}, "overflow"),
        ({"dictionary": np.ones((0, 3))}, "number of atoms"),
        ({"dictionary": np.ones((MAX_ATOMS + 1, 3))}, "to 16,384"),
        ({"n_nonzero": 0}, "n_nonzero must be"),
        ({"n_nonzero": 1.5}, "n_nonzero must be"),
        ({"n_nonzero": None}, "give n_nonzero, max_residual"),
        ({"max_residual": -1}, "max_residual must be"),
        ({"max_residual": np.nan}, "max_residual must be"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    good = {"signals": np.ones((2, 3), np.float32), "dictionary": np.eye(3), "n_nonzero": 2}
    with pytest.raises(ValueError, match=message):
        omp(**{**good, **change})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_is_refused_before_any_arithmetic(monkeypatch, dtype, bad):
    good = np.ones((40, 9), dtype)
    faulty = good.copy()
    faulty[31, 4] = bad
    with pytest.raises(ValueError, match="signal 31 holds NaN or infinity"):
        omp(faulty, good, 2)
    monkeypatch.setattr("fastlm.sparse.prepare", None)
    with pytest.raises(ValueError, match="atom 31 holds NaN or infinity"):
        omp(good, faulty, 2)
