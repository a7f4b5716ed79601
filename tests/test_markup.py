import json
import pickle

import numpy as np
import pytest

from fastlm import read_dataset
from fastlm.markup import FACE7, FACE29, FACE68, Markup, infer_markup

FACE = np.array([[0, 0], [30, 0], [70, 0], [100, 0], [22, 72], [78, 72], [50, 42]])
INSECT = np.array([[0, 0], [-40, 10], [40, 10], [0, 30], [-30, 60], [30, 60], [0, 90]])


def samples(shape):
    points = shape + np.random.default_rng(0).normal(0, 1.5, (30, *shape.shape))
    points[::4, 2] = points[1] = np.nan
    return points


@pytest.mark.parametrize("markup", [FACE68, FACE29, FACE7, Markup("generic3", 3)])
def test_round_trips(markup):
    assert Markup.from_dict(json.loads(json.dumps(markup.to_dict()))) == markup
    assert {pickle.loads(pickle.dumps(markup))} == {markup}


@pytest.mark.parametrize(
    "change",
    [
        *({"n_points": value} for value in (6, 7.0, True, 10**9)),
        *({"parts": value} for value in ([], {"a": [-1]}, {"a": []}, {"a": 1})),
        {"mirror": [1, 2, 0, 3, 4, 5, 6]},
        {"eye_corners": [0]},
        {"five_points": [[0]]},
        {"outlines": None},
        {"extra": 1},
    ],
)
def test_damaged_markups_are_refused(change):
    with pytest.raises(ValueError, match="markup"):
        Markup.from_dict(FACE7.to_dict() | change)


def test_layout_decides_and_mirror_is_inferred_or_given():
    assert infer_markup(samples(FACE)) == FACE7
    assert infer_markup(samples(FACE), False).mirror is None
    assert infer_markup(samples(INSECT)) == Markup("generic7", 7, (0, 2, 1, 3, 5, 4, 6))
    assert infer_markup(samples(INSECT @ [[1, 0], [0.8, 1]])).mirror is None
    assert infer_markup(samples(INSECT), [(1, 2)]).mirror == (0, 2, 1, 3, 4, 5, 6)
    with pytest.raises(ValueError, match="two mirror pairs"):
        infer_markup(samples(INSECT), [(1, 2), (2, 3)])


def test_real_sets(data_dir):
    wings = Markup("generic12", 12)
    expected = {"300w/train/afw": FACE68, "helen29/train.csv": FACE29, "flywings/wings.tps": wings}
    for path, markup in (expected | {"lfw7/train.xml": FACE7}).items():
        assert infer_markup(read_dataset(data_dir / path).points) == markup
