from types import SimpleNamespace

import numpy as np
import pytest

from fastlm import Dataset, evaluate
from fastlm.core.geometry import bounding_boxes
from fastlm.evaluation import compare
from fastlm.faces.drawing import draw
from fastlm.markup import FACE7, Markup

# The corners are 100 apart, the pupils 70, and the tight box is 100 x 64.
FACE = np.array([[0, 0], [30, 0], [70, 0], [100, 0], [25, 64], [75, 64], [50, 40]], np.float32)


def shifted(shifts):
    truth = np.tile(FACE, (len(shifts), 1, 1))
    return truth + np.multiply.outer(shifts, [0.6, 0.8])[:, None], truth


@pytest.mark.parametrize(("normaliser", "length"), [(None, 100), ("pupils", 70), ("box", 80)])
def test_normalisers(normaliser, length):
    assert compare(*shifted([2, 4]), FACE7, normaliser).mean == pytest.approx(300 / length)


def test_curve_figures_and_trimming():
    report = compare(*shifted([2, 30, 4, 6]), FACE7)
    assert (report.mean, report.auc, report.failure_rate) == pytest.approx((10.5, 0.45, 0.25))
    np.testing.assert_allclose(report.ced, [[2, 4, 6, 30], [0.25, 0.5, 0.75, 1]])
    assert "outer-eye-corner distance; 4 faces, untrimmed" in str(report)
    assert report.plot().size == (640, 480)
    trimmed = compare(*shifted([2, 30, 4, 6]), FACE7, trim=0.25)
    assert trimmed.mean == pytest.approx(4) and trimmed.rows.tolist() == [0, 2, 3]


def test_unlabelled_points_are_masked_and_lost_predictions_fail():
    predicted, truth = shifted([0, 0, 0])
    predicted[:, 6, 0] += 14
    truth[1, 6] = truth[2, 0] = np.nan
    report = compare(predicted, truth, FACE7)
    assert (report.mean, report.rms, report.n_skipped) == pytest.approx((1, 28**0.5 / 2, 1))
    assert report.per_part["nose"] == report.per_landmark[6] == 14
    predicted[0, 4] = np.nan
    assert compare(predicted, truth, FACE7).failure_rate == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trim": 5}, "trim"),
        ({"normaliser": "eyes"}, "one of"),
        ({"normaliser": "pupils"}, "no pu"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        compare(*shifted([1]), Markup("generic7", 7), **options)


def test_evaluate_chunks_and_counts_default_boxes():
    def align_batch(images, boxes):
        assert len(images) == len(boxes) <= 32
        return SimpleNamespace(points=FACE + np.array(boxes)[:, :, :2])

    model = SimpleNamespace(
        markup=FACE7,
        align_batch=align_batch,
        default_boxes=lambda _, points: bounding_boxes(points),
    )
    boxes = np.tile(np.float32([5, 0, 100, 64]), (100, 1))
    boxes[::5] = np.nan
    report = evaluate(model, Dataset(["a.jpg"] * 100, np.tile(FACE, (100, 1, 1)), boxes))
    assert report.mean == pytest.approx(4) and report.n_default_boxes == 20
    assert "Boxes: 80 given with the data; 20 " in str(report)


def test_draw_marks_a_copy():
    image = np.full((120, 140, 3), (9, 0, 0), np.uint8)
    points = FACE + 20
    points[4], points[5] = np.nan, 1e30
    picture = draw(image, points[None], FACE7, [[5, 15, 130, 110]], ["id 1"], channels="bgr")
    assert (image == (9, 0, 0)).all()
    assert picture.getpixel((70, 60)) == (255, 255, 255)
    assert picture.getpixel((35, 20)) == (0, 220, 120)
    assert picture.getpixel((130, 60)) == (255, 190, 0)
    assert picture.getpixel((139, 119)) == (0, 0, 9)
    np.testing.assert_array_equal(draw(image, np.empty((0, 7, 2)), FACE7), image)
