import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from references import manifold as naive
from scipy.stats import spearmanr
from sklearn.datasets import load_iris, make_swiss_roll
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from fastlm import LSSA
from fastlm.manifold import spectral
from fastlm.manifold.lssa import alignment_matrix


def cloud(count, dimensions, seed=0):
    return np.random.default_rng(seed).standard_normal((count, dimensions))


def homogeneous(points, training):
    centre = training.mean(0)
    return np.c_[np.ones(len(points)), (points - centre) / abs(training - centre).max()]


@given(st.sampled_from([1, 2, 3, 8, 9, 10, 30]), st.integers(1, 12), st.integers(0, 99))
def test_alignment_matrix_is_the_papers(dimensions, n_neighbors, seed):
    points = cloud(40, dimensions, seed)
    members = spectral.find_neighbourhoods(points, n_neighbors)
    np.testing.assert_array_equal(members, naive.neighbourhoods(points, n_neighbors))
    expected = naive.alignment_matrix(points, members)
    np.testing.assert_allclose(alignment_matrix(points, members).toarray(), expected, atol=1e-6)


def test_alignment_matrix_of_a_flat_cloud_in_many_dimensions():
    points = cloud(40, 3) @ cloud(3, 20, 1)
    members = spectral.find_neighbourhoods(points, 8)
    expected = naive.alignment_matrix(points, members)
    np.testing.assert_allclose(alignment_matrix(points, members).toarray(), expected, atol=1e-8)


@pytest.mark.parametrize("dimensions", [3, 20])
@pytest.mark.parametrize(("count", "factorise"), [(60, None), (250, True), (250, False)])
def test_embedding_and_transform_are_the_papers(count, dimensions, factorise, monkeypatch):
    monkeypatch.setattr(spectral, "_factors_cheaply", lambda *_: factorise)
    samples, queries = cloud(count, dimensions), cloud(10, dimensions, 1)
    lssa = LSSA().fit(samples)
    points, members = homogeneous(samples, samples), naive.neighbourhoods(samples, 8)
    values, vectors = np.linalg.eigh(naive.alignment_matrix(points, members))
    np.testing.assert_allclose(lssa.eigenvalues_, values[1 : dimensions + 1], atol=1e-7)
    overlaps = abs(vectors[:, 1 : dimensions + 1].T @ lssa.embedding_)
    np.testing.assert_allclose(overlaps, np.eye(dimensions), atol=1e-4)
    expected = [
        naive.transform(points, members, lssa.embedding_, query)
        for query in homogeneous(queries, samples)
    ]
    np.testing.assert_allclose(lssa.transform(queries), expected, atol=1e-7)
    np.testing.assert_allclose(lssa.transform(samples), lssa.embedding_, atol=1e-12)


@pytest.mark.parametrize(("dimensions", "expected"), [(2, True), (12, False)])
def test_factorises_thin_graphs_only(dimensions, expected):
    points = cloud(4000, dimensions)
    matrix = alignment_matrix(points, spectral.find_neighbourhoods(points, 8))
    assert spectral._factors_cheaply(matrix, 2) == expected


def test_unrolls_a_swiss_roll_wherever_it_lies():
    samples, position = make_swiss_roll(1000, random_state=0)
    lssa = LSSA(n_components=2).fit(samples[:800])
    assert abs(spearmanr(lssa.transform(samples[800:])[:, 0], position[800:])[0]) > 0.99
    moved = LSSA(n_components=2).fit_transform(samples[:800] * 1e-3 + 1e3)
    np.testing.assert_allclose(moved, lssa.embedding_, atol=1e-6)


def test_duplicates_share_a_position_and_change_nothing():
    samples = cloud(50, 3)
    rows = np.r_[0:50, [7] * 20]
    expected = LSSA().fit_transform(samples)[rows]
    np.testing.assert_allclose(LSSA().fit_transform(samples[rows]), expected)


def test_near_twins_lead_their_own_neighbourhoods():
    points = np.repeat(cloud(5, 20), 12, 0) + 1e-12 * cloud(60, 20)
    members = spectral.find_neighbourhoods(points, 8)
    np.testing.assert_array_equal(members[:, 0], np.arange(60))
    assert all(len(set(row)) == 9 for row in members)


def test_a_point_that_is_nobodys_neighbour_adds_no_null_vector():
    samples = np.r_[cloud(300, 2), [[30.0, 0]]]
    assert 300 not in naive.neighbourhoods(samples, 8)[:300]
    lssa = LSSA().fit(samples)
    assert lssa.eigenvalues_[0] > 1e-3
    assert abs(lssa.embedding_[300]).max() < 0.5


@pytest.mark.parametrize(("size", "dimensions"), [(20, 2), (100, 2), (100, 20)])
def test_a_disconnected_graph_keeps_its_pieces_in_order(size, dimensions):
    places = np.repeat([0, 50, 200, 250, 500], size)
    lssa = LSSA(n_components=2).fit(cloud(5 * size, dimensions) + places[:, None])
    assert lssa.eigenvalues_[0] > 1e-6
    steps = np.diff(lssa.embedding_[:, 0].reshape(5, size).mean(1))
    assert (steps > 0).all() or (steps < 0).all()


@pytest.mark.filterwarnings("ignore")
def test_passes_scikit_learns_checks():
    results = check_estimator(LSSA(n_neighbors=3), on_fail=None)
    failures = [result for result in results if result["status"] == "failed"]
    assert len(results) > 30
    assert [(failure["check_name"], failure["exception"]) for failure in failures] == []


def test_grid_search_in_a_pipeline():
    pipeline = make_pipeline(LSSA(), KNeighborsClassifier())
    grid = {"lssa__n_neighbors": [8, 12], "lssa__n_components": [2, None]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise")
    assert search.fit(*load_iris(return_X_y=True)).best_score_ > 0.85


def test_needs_no_scikit_learn():
    code = (
        "import sys; sys.modules['sklearn'] = None; import fastlm, numpy;"
        "fastlm.LSSA().fit(numpy.random.rand(30, 2)).transform([[0, 0]])"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("params", "samples", "message"),
    [
        ({}, np.ones((30, 2)), "distinct samples"),
        ({}, cloud(20, 30), "distinct samples"),
        ({}, np.full((30, 2), np.nan), "NaN"),
        ({}, np.ones(30), "samples, features"),
        ({"n_neighbors": 2.5}, cloud(30, 2), "whole number"),
        ({"n_components": 0}, cloud(30, 2), "at least 1"),
        ({"n_components": 3}, cloud(30, 2), "exceeds"),
    ],
)
def test_refuses(params, samples, message):
    with pytest.raises(ValueError, match=message):
        LSSA(**params).fit(samples)
