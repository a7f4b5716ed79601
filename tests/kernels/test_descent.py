import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastlm.kernels.training.descent import muon_step


def newton_schulz(matrix):
    """Muon's iteration on the singular values, which start with a sum of fourth powers of 1."""
    left, values, right = np.linalg.svd(matrix.astype(float), full_matrices=False)
    values /= (values**4).sum() ** 0.25
    for _ in range(4):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


@given(seed=st.integers(0, 999), sizes=st.tuples(*[st.integers(1, top) for top in (3, 40, 40)]))
def test_muon_matches_the_singular_values(seed, sizes):
    weights, gradient, momentum = np.random.default_rng(seed).normal(size=(3, *sizes)).astype("f4")
    moving = 0.9 * momentum + gradient
    moves = np.array([newton_schulz(each) for each in gradient + 0.9 * moving])
    expected = weights * (1 - 0.5 * 0.1) - 0.5 * 0.2 * max(sizes[1:]) ** 0.5 * moves
    muon_step(weights, gradient, momentum, 0.5, 0.1)
    np.testing.assert_allclose(momentum, moving, atol=1e-6)
    np.testing.assert_allclose(weights, expected, atol=2e-3)


def test_muon_without_a_gradient_only_decays():
    weights = np.ones((1, 32, 16), np.float32)
    muon_step(weights, np.zeros_like(weights), np.zeros_like(weights), 0.5, 0.1)
    np.testing.assert_allclose(weights, 0.95)
