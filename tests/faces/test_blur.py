from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from footage import encode
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import MIDDLE, resized, scene

import fastlm
from fastlm.cli import main
from fastlm.core.geometry import as_complex, as_points, bounding_boxes
from fastlm.markup import Markup

# The astronaut's hairline, ears and chin.
OUTLINE = np.array([225 + 62j, 185 + 75j, 268 + 78j, 170 + 115j, 278 + 122j, 222 + 182j])


@pytest.fixture(scope="module")
def model():
    return fastlm.load()


@pytest.fixture(scope="module")
def faces(model, astronaut):
    return model.align(astronaut)


def detail(image, place, reach=12):
    """Return the largest step between neighbouring pixels around a complex place."""
    x, y = round(place.real), round(place.imag)
    patch = image[y - reach : y + reach, x - reach : x + reach].astype(int)
    return max(abs(np.diff(patch, axis=axis)).max() for axis in (0, 1))


@given(st.floats(-np.pi, np.pi), st.sampled_from(["good", "strayed", "five points"]))
def test_the_whole_face_is_covered_at_any_roll_and_with_any_fit(faces, roll, fit):
    def turned(places):
        return (places - 225 - 130j) * np.exp(1j * roll) + 256 + 256j

    points = as_points(turned(as_complex(faces.points)))
    moved = replace(faces, points=points, boxes=bounding_boxes(points))
    if fit == "strayed":
        box = np.float32([[210, 210, 302, 302]])
        moved = replace(moved, points=points + 150, boxes=box, scores=np.zeros(1))
    elif fit == "five points":
        five = points[:, [37, 44, 30, 48, 54]]
        moved = replace(moved, points=five, boxes=bounding_boxes(five), markup=Markup("five", 5))
    noise = np.random.default_rng(0).integers(256, size=(512, 512), dtype="u1")
    hidden = moved.blur(noise)
    assert max(detail(hidden, place, 4) for place in turned(OUTLINE)) <= 1
    np.testing.assert_array_equal(hidden[:100], noise[:100])


@pytest.mark.parametrize("name", ["face68", "face478"])
@pytest.mark.parametrize("scale", [0.2, 0.4, 1, 6])
def test_no_face_is_left_at_any_size(astronaut, name, scale):
    model, photo = fastlm.load(name), resized(astronaut[:300, 60:400], scale)
    options = {"min_size": max(16, 40 * scale)}
    faces = model.align(photo, **options)
    hidden = faces.blur(photo)
    assert len(faces) == 1 and not model.align(hidden, **options)
    assert model.align(hidden, faces.boxes).scores[0] < 0.1


def test_only_mean_colours_are_left(faces, astronaut):
    shuffled = astronaut.copy()
    middle = shuffled[105:155, 200:250]  # the eyes and the nose
    middle[:] = np.random.default_rng(0).permutation(middle.reshape(-1, 3)).reshape(middle.shape)
    assert abs(faces.blur(shuffled).astype(int) - faces.blur(astronaut)).max() <= 1


@given(st.floats(-300, 300), st.floats(-300, 300), st.floats(1, 500), st.integers(1, 80))
def test_a_face_may_lie_anywhere(faces, x, y, side, height):
    box = np.float32([[x, y, x + side, y + side]])
    noise = np.random.default_rng(0).integers(256, size=(height, 60), dtype="u1")
    hidden = replace(faces, boxes=box, scores=np.zeros(1)).blur(noise)
    inside = tuple(slice(max(int(at) + 1, 0), max(int(at + side), 0)) for at in (y, x))
    assert noise[inside].size < 30 or hidden[inside].std() < 0.5 * noise[inside].std()


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image[..., 0],
        lambda image: image / 255,
        lambda image: image.astype(">u2") * 257,
        lambda image: np.dstack([image, image[..., 0]]),
        np.asfortranarray,
    ],
)
def test_the_copy_has_the_arrays_shape_and_type(faces, astronaut, change):
    image = change(astronaut)
    hidden = faces.blur(image)
    assert (hidden.shape, hidden.dtype) == (image.shape, image.dtype)
    np.testing.assert_array_equal(image, change(astronaut))
    np.testing.assert_array_equal(hidden[260:], image[260:])
    np.testing.assert_allclose(hidden, change(faces.blur(astronaut)), atol=image.max() / 250)


def test_lists_files_and_channels(model, faces, astronaut, tmp_path):
    Image.fromarray(astronaut).save(path := tmp_path / "a.png", compress_level=0)
    expected, wall = faces.blur(astronaut), np.full((50, 50, 3), 90, np.uint8)
    np.testing.assert_array_equal(faces.blur(path, "bgr"), expected[..., ::-1])
    np.testing.assert_array_equal(faces.blur(astronaut[..., ::-1], "bgr"), expected[..., ::-1])
    images = [wall, path, astronaut]
    batch = model.align_batch(images)
    for hidden, right in zip(batch.blur(images), [wall, expected, expected], strict=True):
        assert np.array_equal(hidden, right) and hidden is not wall
    with pytest.raises(ValueError, match="several images"):
        batch.blur(astronaut)
    with pytest.raises(ValueError, match="the list holds 2"):
        batch.blur(images[:2])
    with pytest.raises(ValueError, match="channels"):
        faces.blur(astronaut, "grey")
    with pytest.raises(ValueError, match="finite"):
        replace(faces, boxes=faces.boxes * np.nan).blur(astronaut)


def test_a_video_hides_a_face_from_its_first_frame(model):
    tracker, entering = fastlm.Tracker(model), 500 + 240j
    for _ in range(3):
        tracker.blur(scene(140 + 240j))
    faces, hidden = tracker.blur(frame := scene(140 + 240j, entering))
    assert len(faces) == 2 and detail(hidden, entering) < 6 < 30 < detail(frame, entering)


@pytest.mark.parametrize("speed", [12, 6, 0])
def test_a_video_hides_a_lost_face_wherever_it_has_gone(model, monkeypatch, speed):
    tracker = fastlm.Tracker(model)
    for step in range(-8, 1):
        tracker.blur(scene(200 + 240j + 12 * step, scale=0.6))
    find, refine = model.finder.find, model.aligner.refine
    blank = np.zeros((480, 640), np.uint8)
    monkeypatch.setattr(model.finder, "find", lambda _, *rest: find([blank], *rest))
    monkeypatch.setattr(model.aligner, "refine", lambda _, starts: refine(blank, starts))
    for step in range(1, 31):
        place = 200 + 240j + speed * step
        faces, hidden = tracker.blur(frame := scene(place, scale=0.6))
        assert not faces and detail(hidden, place, 20) < 12
    for _ in range(10):
        hidden = tracker.blur(frame)[1]
    np.testing.assert_array_equal(hidden, frame)


def test_every_box_of_a_detector_is_hidden_in_every_frame(model):
    boxes = iter([[], [[40, 40, 120, 120]]])
    tracker = fastlm.Tracker(model, detector=lambda image: next(boxes))
    noise = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype="u1")
    assert [detail(tracker.blur(noise)[1], 80 + 80j, 40) > 2 for _ in range(2)] == [True, False]


@pytest.mark.parametrize("draw", [[], ["--draw"]])
def test_the_track_command(model, tmp_path, monkeypatch, draw):
    pytest.importorskip("av")
    monkeypatch.chdir(tmp_path)
    encode("a.mkv", [scene(), scene(MIDDLE), scene(MIDDLE + 5)], codec="mpeg4")
    command = ["track", "a.mkv", "--blur", *draw, "-o"]
    assert CliRunner().invoke(main, [*command, "b.mkv"]).exit_code == 0
    with fastlm.io.video.Video("b.mkv") as video:
        assert [detail(frame.image, MIDDLE, 40) > 15 for frame in video][1:] == [bool(draw)] * 2
    assert "needs a video" in CliRunner().invoke(main, [*command, "b.csv"]).stderr
    assert "input" in CliRunner().invoke(main, [*command, "a.mkv", "--overwrite"]).stderr
