from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from references import manifold as naive
from sklearn.linear_model import Lasso

from benches.bench_manifold import lasso
from fastlm import priors
from fastlm.core import geometry
from fastlm.kernels.runtime.jit import kernel
from fastlm.kernels.runtime.rows import WIDTH
from fastlm.kernels.shape.nearest import TILE, scan, tile
from fastlm.priors import KINDS, ShapePrior


def outlines(count, n_points=30, seed=0):
    """Return smooth closed outlines with a radius near 50, posed at random."""
    random = np.random.default_rng(seed)
    angles, waves = np.linspace(0, 2 * np.pi, n_points, endpoint=False), np.arange(2, 7)
    radii = 1 + random.normal(0, 0.2 / waves, (count, 5)) @ np.cos(np.outer(waves, angles + 0.3))
    turns = 50 * np.exp(1j * random.uniform(-3, 3, (count, 1)))
    return geometry.as_points(
        turns * radii * np.exp(1j * angles) + random.normal(200, 50, (count, 1))
    )


TRUTH = outlines(40, seed=1)
NOISY = TRUTH + np.random.default_rng(2).normal(0, 2, TRUTH.shape).astype(np.float32)


@cache
def learned(kind="lssa"):
    return ShapePrior.learn(outlines(300), kind)


def error(points, truth=TRUTH):
    return np.linalg.norm(points - truth, axis=-1).mean()


@given(st.integers(1, 200), st.sampled_from([0.1, 3.0, 1000.0]), st.integers(0, 99))
def test_lasso_reaches_scikit_learns_objective(count, penalty, seed):
    random = np.random.default_rng(seed)
    atoms = random.standard_normal((count, WIDTH), np.float32)
    atoms[count // 2] = atoms[0] * (seed % 2)  # a twin, or an empty atom
    target, penalty = random.standard_normal(WIDTH, np.float32), penalty + count / 100
    peer = Lasso(penalty / 2 / WIDTH, fit_intercept=False, tol=1e-8, max_iter=100_000)
    best = naive.lasso_objective(
        atoms, target, penalty, peer.fit(atoms.T.astype(float), target).coef_
    )
    codes = lasso(atoms, target, penalty, 1e-5)
    assert naive.lasso_objective(atoms, target, penalty, codes) == pytest.approx(best, rel=2e-5)


@kernel
def nearest(tiles, count, query, found, scratch):
    scan(tiles, count, query, found, scratch)


@given(st.integers(1, 500), st.integers(0, 12), st.integers(1, 90), st.integers(0, 99))
def test_scan_finds_the_nearest_despite_ties(count, dimensions, wanted, seed):
    random = np.random.default_rng(seed)
    query, *points = random.integers(-4, 4, (count + 1, dimensions)).astype(np.float32)
    found, scratch = np.empty(min(wanted, count), np.uint32), np.empty(count + 2 * TILE, np.float32)
    nearest(tile(np.array(points)), count, query, found, scratch)
    expected = np.square(points - query).sum(1).argsort(kind="stable")[:wanted]
    np.testing.assert_array_equal(found, expected)


def test_gaussian_fit_is_weighted_ridge_regression_with_a_similarity():
    prior, noise = learned("gaussian"), 0.1
    modes, variances = (prior.arrays()[name] for name in ("modes", "variances"))
    weights = np.random.default_rng(0).uniform(0.2, 1, 30)
    weights *= weights.sum() / (weights @ weights)
    mean, roots = geometry.as_complex(prior.mean), np.sqrt(weights)
    directions = np.r_[geometry.as_complex(modes), [mean, 1j * mean, mean * 0 + 1, mean * 0 + 1j]]
    design = np.c_[(directions * roots).real, (directions * roots).imag]
    ridge = np.diag(np.r_[noise**2 / variances, np.zeros(4)])
    points, shape = geometry.as_complex(NOISY[0]), mean
    for _ in range(10):
        b, a = np.linalg.lstsq(np.c_[roots, roots * shape], roots * points, rcond=None)[0]
        right = ((points - b) / a - mean) * roots
        code = np.linalg.solve(design @ design.T + ridge, design @ np.r_[right.real, right.imag])
        shape = mean + code[:-4] @ directions[:-4]
    fitted = prior.fit(NOISY[0], weights, noise=noise, robust=False)
    np.testing.assert_allclose(fitted, geometry.as_points(a * shape + b), atol=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_denoises_and_survives_a_round_trip(kind):
    fitted = learned(kind).fit(NOISY)
    assert fitted.dtype == np.float32
    assert error(fitted) < (0.8 if kind == "sparse-manifold" else 0.6) * error(NOISY)
    copy = ShapePrior.from_arrays(learned(kind).arrays())
    assert copy.kind == kind
    np.testing.assert_array_equal(copy.fit(NOISY), fitted)
    np.testing.assert_array_equal(copy.fit(NOISY[7]), fitted[7])


def test_keeps_accurate_points():
    assert error(learned().fit(TRUTH)) < 0.05


def test_lssa_prior_follows_a_curved_family_better_than_a_gaussian():
    def bumps(count, seed):
        random, angles = np.random.default_rng(seed), np.arange(30) * np.pi / 15
        radii = 50 + 20 * np.exp(20 * (np.cos(angles - random.uniform(0, 7, (count, 1))) - 1))
        return geometry.as_points(radii * np.exp(1j * angles))

    truth = bumps(40, 1)
    noisy = truth + NOISY - TRUTH
    lssa, gaussian = (ShapePrior.learn(bumps(500, 0), kind) for kind in ("lssa", "gaussian"))
    assert error(lssa.fit(noisy), truth) < 0.85 * error(gaussian.fit(noisy), truth)


@pytest.mark.parametrize("distance", [40, 1e3, 1e7])
def test_ignores_outliers(distance):
    points = NOISY.copy()
    points[:, ::7] += distance
    assert error(learned().fit(points)) < 1.3 * error(learned().fit(NOISY))
    assert error(learned().fit(points, robust=False)) > 5


def test_fills_in_hidden_points_and_leaves_its_input_alone():
    points, weights = NOISY.copy(), np.ones(30)
    points[:, 5:11, 0], weights[5:11] = np.nan, 0
    fitted = learned().fit(points)
    assert np.isnan(points[:, 5:11, 0]).all()
    assert error(fitted[:, 5:11], TRUTH[:, 5:11]) < error(NOISY)
    np.testing.assert_allclose(learned().fit(NOISY, 1000 * weights), fitted, atol=0.01)


@given(st.floats(-3, 3), st.floats(-3, 3))
def test_commutes_with_similarities(angle, magnitude):
    a = 10**magnitude * np.exp(1j * angle)
    moved = learned().fit(geometry.as_points(a * (geometry.as_complex(NOISY) + 99j)))
    assert (
        error(geometry.as_points(geometry.as_complex(moved) / a - 99j), learned().fit(NOISY)) < 0.05
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("robust", [False, True])
def test_wild_points_give_finite_shapes(kind, robust):
    random = np.random.default_rng(0)
    points = random.standard_normal((12, 30, 2)) * np.logspace(-30, 30, 12)[:, None, None]
    points[0], points[1], points[2, 2:], points[3] = 0, 7.3, np.nan, TRUTH[0] * [-1, 1]
    for weights in None, 10 ** random.uniform(-30, 30, (12, 30)):
        for noise in None, 1e-9, 100:
            assert np.isfinite(learned(kind).fit(points, weights, noise=noise, robust=robust)).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("count", "n_points"), [(1, 5), (2, 5), (40, 2), (40, 3), (40, 200)])
def test_any_number_of_shapes_and_points(kind, count, n_points):
    shapes = outlines(count, n_points)
    assert error(ShapePrior.learn(shapes, kind).fit(shapes), shapes) < 2


def test_learns_from_partly_labelled_shapes():
    shapes = outlines(300)
    shapes[np.random.default_rng(0).random((300, 30)) < 0.2] = np.nan
    assert error(ShapePrior.learn(shapes).fit(NOISY)) < 1.15 * error(learned().fit(NOISY))


def test_caps_the_exemplars():
    prior = ShapePrior.learn(outlines(priors.MAX_EXEMPLARS + 500, 8))
    assert len(prior.arrays()["exemplars"]) == priors.MAX_EXEMPLARS


def test_no_shapes():
    assert learned().fit(np.empty((0, 30, 2))).shape == (0, 30, 2)


@pytest.mark.parametrize("name", list(ShapePrior.learn(outlines(1), "pca").arrays()))
def test_refuses_damaged_arrays(name):
    arrays = learned().arrays()
    good = arrays.pop(name)
    wild = np.full_like(good, np.nan if good.dtype.kind == "f" else 30_000)
    damaged = [
        good.astype(complex),
        good[None],
        wild,
        *([good[:-1], good[:0]] if good.ndim else []),
    ]
    for changes in [{}, *({name: array} for array in damaged)]:
        with pytest.raises(ValueError, match="array"):
            ShapePrior.from_arrays(arrays | changes)


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("neighbourhoods", np.zeros((300, 0), np.uint16)),
        ("neighbourhoods", np.full((300, 9), 300, np.uint16)),
        ("embedding", np.zeros((300, WIDTH + 1), np.float16)),
        ("mean", np.zeros((30, 2), np.float32)),
    ],
)
def test_refuses_arrays_that_would_lead_a_kernel_astray(name, array):
    with pytest.raises(ValueError, match=name):
        ShapePrior.from_arrays(learned().arrays() | {name: array})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ShapePrior.learn(TRUTH, "ica"), "kind must be"),
        (lambda: ShapePrior.learn(TRUTH, n_adjacent=0), "n_adjacent"),
        (lambda: ShapePrior.learn(TRUTH, sparsity=-1), "sparsity"),
        (lambda: ShapePrior.learn(TRUTH[:, :1]), "landmarks >= 2"),
        (lambda: ShapePrior.learn(TRUTH * np.inf), "infinity"),
        (lambda: ShapePrior.learn(TRUTH * np.nan), "labelled in no shape"),
        (lambda: ShapePrior.learn(TRUTH * 0), "lie apart"),
        (lambda: learned().fit(TRUTH[:, 1:]), r"\(n, 30, 2\)"),
        (lambda: learned().fit(TRUTH * np.inf), "infinity"),
        (lambda: learned().fit(TRUTH * np.nan), "fewer than 2"),
        (lambda: learned().fit(TRUTH, np.eye(30)[0]), "fewer than 2"),
        (lambda: learned().fit(TRUTH, np.ones(29)), "weights must be"),
        (lambda: learned().fit(TRUTH, -np.ones(30)), "negative"),
        (lambda: learned().fit(TRUTH, np.full(30, np.nan)), "finite"),
        (lambda: learned().fit(TRUTH, noise=0), "noise"),
    ],
)
def test_refuses_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
