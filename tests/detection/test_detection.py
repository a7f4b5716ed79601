import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import numpy as np
import pytest
from click.testing import CliRunner
from fastlm.detection.pyramid import default_min_size, plan_tiles
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from recipes.old_detector import training
from recipes.old_detector.windows import Scenes
from references.detection import judge_windows
from scipy.ndimage import maximum_filter

import fastlm
from fastlm.alignment.files import bundled_detector
from fastlm.alignment.finders import check_candidates
from fastlm.core.geometry import bounding_boxes, box_frames, box_overlaps
from fastlm.core.sources import Sources, direct_row
from fastlm.detection.detector import Detector
from fastlm.detection.yunet import YuNet
from fastlm.io.archive import read_archive
from fastlm.io.video import opencv
from fastlm.kernels.network.detection import (
    HALO,
    PITCH,
    SCAN_FACE,
    SCAN_GRID,
    TILE_SIDE,
    VERIFY_GRID,
)

FACE = np.array([[178, 86, 272, 178]], np.float32)  # in the astronaut photo
FACELESS = """brick.png cell.png chelsea.png chessboard_GRAY.png chessboard_RGB.png clock_motion.png
coffee.png coins.png color.png grass.png gravel.png horse.png hubble_deep_field.jpg ihc.png logo.png
microaneurysms.png moon.png motorcycle_left.png motorcycle_right.png page.png phantom.png retina.jpg
rocket.jpg text.png""".split()  # noqa: SIM905


def find(*images, **options):
    return bundled_detector().find(images, check_candidates, **options)


def resized(image, scale):
    size = round(image.shape[1] * scale), round(image.shape[0] * scale)
    return np.asarray(Image.fromarray(image).resize(size, Image.BICUBIC))


def assert_one_face(faces, box):
    assert len(faces) == 1
    assert box_overlaps(faces.boxes, box) > 0.7


@pytest.fixture(scope="module")
def group(astronaut):
    """A 640x480 frame with faces of five sizes, and their boxes from the largest down."""
    frame, boxes = np.full((480, 640, 3), 120, np.uint8), []
    for scale, x, y in (2, 0, 0), (1.4, 330, 250), (1, 340, 10), (0.7, 40, 350), (0.53, 530, 90):
        head = resized(astronaut[50:210, 145:305], scale)
        frame[y : y + len(head), x : x + len(head)] = head
        boxes.append((FACE[0] - [145, 50] * 2) * scale + [x, y] * 2)
    return frame, np.array(boxes)


def test_the_astronaut_has_one_face_fitted_as_from_a_box(astronaut):
    faces = fastlm.load().align(astronaut)
    assert_one_face(faces, FACE)
    np.testing.assert_array_equal(faces.boxes, bounding_boxes(faces.points))
    assert abs(faces.points - fastlm.load().align(astronaut, FACE).points).mean() < 0.7


@pytest.mark.parametrize("name", FACELESS)
def test_faceless_pictures_have_no_face(name):
    assert not len(fastlm.load().align(str(files("skimage.data") / name)))


def test_faces_come_by_image_then_largest_first(astronaut, group):
    frame, boxes = group
    faces = find(frame, np.zeros((90, 90), np.uint8), astronaut)
    assert faces.image_index.tolist() == [0] * 5 + [2]
    assert (box_overlaps(faces.boxes, np.concatenate([boxes, FACE])).diagonal() > 0.7).all()


@given(st.floats(0.3, 3), st.integers(0, 40), st.integers(0, 40))
def test_any_size_and_place(astronaut, scale, x, y):
    faces = find(resized(astronaut[y:260, x + 80 : 360], scale), min_size=27)
    assert_one_face(faces, (FACE - [x + 80, y] * 2) * scale)


@pytest.mark.parametrize("degrees", [-30, 30])
def test_roll(astronaut, degrees):
    faces = find(np.asarray(Image.fromarray(astronaut).rotate(degrees, 2, center=(225, 132))))
    assert len(faces) == 1
    upright = find(astronaut).points @ [1, 1j] - (225 + 132j)
    expected = upright * np.exp(-1j * np.radians(degrees)) + (225 + 132j)
    assert abs(faces.points @ [1, 1j] - expected).mean() < 1.5


@pytest.mark.parametrize("scale", [0.5, 1, 12])
def test_a_close_up_that_fills_the_frame(astronaut, scale):
    faces = find(resized(astronaut[82:180, 178:272], scale))
    assert_one_face(faces, (FACE - [178, 82] * 2) * scale)


def test_a_crowd_spans_many_tiles(astronaut):
    head = resized(astronaut[70:195, 165:285], 0.4)
    assert len(find(np.tile(head, (12, 20, 1)), min_size=32)) == 240


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image / 255,
        lambda image: image.astype(">u2") * 16,
        lambda image: image[..., ::-1],
        lambda image: image[..., 1],
        lambda image: np.asfortranarray(image),
        lambda image: np.dstack([image, image[..., 0]]),
        lambda image: image // 8,
    ],
)
def test_any_type_and_layout(astronaut, change):
    assert_one_face(find(change(astronaut)), FACE)


@given(st.sampled_from([1, 2, 11, 12, 31, 63, 64, 65, 300]), st.sampled_from([1, 13, 64, 40_000]))
def test_tiny_and_thin_images(short, long):
    noise = np.random.default_rng(0).integers(
        256, size=(min(short, 2**20 // long), long), dtype="u1"
    )
    assert find(noise, noise.T).points.shape == (0, 68, 2)


def test_no_images():
    faces = find()
    assert faces.points.shape == (0, 68, 2)
    assert faces.boxes.shape == (0, 4)


def test_min_size(astronaut):
    small = np.pad(resized(astronaut, 0.22), ((200, 167), (300, 227), (0, 0)))
    assert default_min_size(*small.shape[:2]) == 48
    assert not len(find(small))
    assert_one_face(find(small, min_size=20), FACE * 0.22 + [300, 200] * 2)
    assert not len(find(astronaut, min_size=2000))


@pytest.mark.parametrize("min_size", [0, -48, 0.1, 15, np.nan, np.inf, 10**400, "48", (48, 48)])
def test_an_absurd_min_size_is_refused(astronaut, min_size):
    with pytest.raises(ValueError, match="min_size must be a number of pixels from 16"):
        fastlm.load().align(astronaut, min_size=min_size)


@pytest.mark.parametrize("n_parts", [2, 3, 8])
def test_parts_find_each_face_once_if_told_what_is_known(group, n_parts):
    frame, boxes = group
    known = np.empty((0, 4))
    for part in range(n_parts):
        known = np.concatenate([known, find(frame, part=(part, n_parts), known=known).boxes])
    assert len(known) == len(boxes)
    assert (box_overlaps(known, boxes).max(0) > 0.7).all()


def test_known_faces_are_not_checked(astronaut):
    def check(images, index, boxes):
        assert (box_overlaps(boxes, FACE) < 0.3).all()
        return check_candidates(images, index, boxes)

    assert not len(bundled_detector().find([astronaut], check, known=FACE))


@given(st.integers(1, 900), st.integers(1, 900), st.floats(30, 200), st.integers(1, 8))
def test_parts_share_out_every_window(height, width, min_size, n_parts):
    def windows(tiles):
        assert ((tiles[:, 4:] >= 1) & (tiles[:, 4:] <= TILE_SIDE)).all()
        return [
            (size, round((x - left) / pitch) + column, round((y - top) / pitch) + row)
            for size, _, x, y, columns, rows in tiles
            for pitch in [size * PITCH / SCAN_FACE]
            for left, top in [whole[whole[:, 0] == size, 2:4].min(0)]
            for column, row in np.ndindex(int(columns), int(rows))
        ]

    whole = plan_tiles(height, width, min_size, 0, 1)
    parts = [plan_tiles(height, width, min_size, part, n_parts) for part in range(n_parts)]
    assert sorted(windows(np.concatenate(parts))) == sorted(set(windows(whole)))


def test_parts_of_a_frame_are_about_equal():
    costs = [(plan_tiles(480, 640, 48, part, 8)[:, 4:] + HALO).prod(1).sum() for part in range(8)]
    assert max(costs) < 1.2 * np.mean(costs)


def test_the_search_agrees_with_single_windows(astronaut):
    detector, source = bundled_detector(), np.array(direct_row(astronaut))
    columns, rows, pose, first = 21, 13, 84.0, 103.0 + 62j
    tile = np.array([[pose, 0, first.real, first.imag, columns, rows]])
    grid = np.arange(columns) + 1j * np.arange(rows)[:, None]
    centres = first + grid.ravel() * pose * PITCH / SCAN_FACE
    poses = np.full(len(centres), pose, complex)
    logits, poses, centres = judge_windows(detector.scanner, SCAN_GRID, source, poses, centres)
    peaks = logits == maximum_filter(logits.reshape(rows, columns), 3).ravel()
    found = detector.scan(Sources(source[None], astronaut), tile, np.array([-60.0]))[1]
    assert len(found) == peaks.sum() > 5
    np.testing.assert_allclose(found[:, 4], logits[peaks], atol=0.1)
    expected = np.stack([poses, centres], 1)[peaks].view(float)
    np.testing.assert_allclose(found[:, :4], expected, atol=0.3)

    poses, centres = found[:, :4].astype(float).view(complex).T.copy()
    logits, *expected = judge_windows(detector.verifier, VERIFY_GRID, source, poses, centres)
    found = detector.scan(Sources(source[None], astronaut), tile, np.array([-60.0, -60.0]))[1]
    np.testing.assert_allclose(found[:, 4], logits, atol=0.1)
    np.testing.assert_allclose(found[:, :4], np.stack(expected, 1).view(float), atol=0.3)


def test_the_checkerboard_keeps_a_face_on_either_colour(astronaut):
    detector, source = bundled_detector(), Sources(np.array([direct_row(astronaut)]), astronaut)
    for left in 103, 103 + 84 * PITCH / SCAN_FACE:
        tile = np.array([[84.0, 0, left, 62, 21, 13]])
        every, some = (detector.scan(source, tile, np.array([low]))[1] for low in (-60.0, -2.0))
        assert some[:, 4].max() > 1
        np.testing.assert_array_equal(some[some[:, 4].argmax()], every[every[:, 4].argmax()])


def test_threads_and_batches_change_nothing(group):
    frame = group[0]
    together = find(*[frame] * 90)  # more tiles than are searched at once
    previous = fastlm.set_threads(1)
    try:
        alone = find(frame)
    finally:
        fastlm.set_threads(previous)
    np.testing.assert_array_equal(together.points, np.tile(alone.points, (90, 1, 1)))


def test_the_bundled_file_is_small():
    assert len((files("fastlm") / "models" / "detector.flm").read_bytes()) < 1_000_000


@pytest.mark.parametrize("lost", ["scanner/2/", "verifier/4/", "verifier/"])
def test_layers_that_do_not_fit_are_refused(lost):
    arrays = bundled_detector().arrays()
    with pytest.raises(ValueError, match="don't fit"):
        Detector.from_arrays({name: arrays[name] for name in arrays if not name.startswith(lost)})


def test_mining_keeps_off_listed_faces(astronaut):
    def best_logit(boxes):
        rng = np.random.default_rng(0)
        scenes = Scenes([astronaut[:256, 100:356, 1]], [boxes - [100, 0] * 2], rng)
        return scenes.mine(bundled_detector(), [-2, -60], rng, 150)[1].max()

    assert best_logit(FACE) < 6 < best_logit(FACE + 1000)


def test_the_training_command_learns_a_face(astronaut, tmp_path):
    Image.fromarray(astronaut).save(tmp_path / "a.png")
    labels = fastlm.Dataset([tmp_path / "a.png"], fastlm.load().align(astronaut, FACE).points)
    fastlm.write_dataset(labels, tmp_path / "data")
    (tmp_path / "faces.csv").write_text("image,x0,y0,x1,y1\na.png,178,86,272,178\n")
    arguments = [
        tmp_path / "data",
        tmp_path / "faces.csv",
        "--steps",
        150,
        "-o",
        tmp_path / "d.flm",
    ]
    result = CliRunner().invoke(training.main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    detector = Detector.from_arrays(read_archive(tmp_path / "d.flm", "detector")[1])
    _, boxes, logits = detector.propose([astronaut])
    assert box_overlaps(boxes, FACE)[logits.argmax()] > 0.6


def test_held_out_photos(data_dir):
    data = fastlm.read_dataset(data_dir / "300w" / "train").split(training.HELD_OUT)[1]
    faces = fastlm.load().align_batch(data.images)
    overlaps = box_overlaps(faces.boxes, bounding_boxes(data.points))
    found = overlaps[np.arange(len(faces)), faces.image_index] > 0.5
    assert found.sum() >= 0.98 * len(data)


@pytest.mark.parametrize("clip", ["book", "sister", "walk"])
def test_the_small_faces_of_the_clips(data_dir, clip):
    pytest.importorskip("cv2")
    video = opencv().VideoCapture(str(data_dir / "video" / f"{clip}.mkv"))
    frames = [video.read()[1] for _ in range(80)][::4]
    faces = find(*frames)
    assert faces.image_index.tolist() == list(range(len(frames)))
    assert (box_frames(faces.boxes)[0] < 80).all()


def test_yunet(data_dir, astronaut):
    pytest.importorskip("cv2")
    yunet = pickle.loads(pickle.dumps(YuNet(data_dir / "yunet" / "yunet_n_dynamic.onnx")))
    faces = fastlm.load().align(astronaut, detector=yunet)
    assert len(faces) == 1
    assert abs(faces.points - find(astronaut).points).mean() < 1
    np.testing.assert_array_equal(yunet(astronaut[..., ::-1].copy()[..., ::-1]), faces.boxes)
    for shape in (1, 1), (3, 500), (100, 100, 3):
        assert yunet(np.zeros(shape, np.uint8)).shape == (0, 4)


def test_yunet_names_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(ImportError, match=r"fastlm\[video\]"):
        YuNet(tmp_path / "yunet.onnx")


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs"])
def test_yunet_refuses_other_files(tmp_path, content):
    pytest.importorskip("cv2")
    with pytest.raises(FileNotFoundError):
        YuNet(tmp_path / "yunet.onnx")
    (tmp_path / "yunet.onnx").write_bytes(content)
    # On Windows, OpenCV's error leaves its thread rounding subnormals to 0, which stops Hypothesis.
    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="not a YuNet model"):
        pool.submit(YuNet, tmp_path / "yunet.onnx").result()


@pytest.mark.parametrize("scale", [3, 7, 10, 14])
def test_yunet_finds_a_large_face_once(data_dir, astronaut, scale):
    pytest.importorskip("cv2")
    yunet = YuNet(data_dir / "yunet" / "yunet_n_dynamic.onnx")
    faces = fastlm.load().align(resized(astronaut[50:200, 155:295], scale), detector=yunet)
    assert len(faces) == 1
    assert abs(faces.points / scale + [155, 50] - find(astronaut).points).mean() < 1.5


def test_yunet_sees_normalised_floats(data_dir, astronaut):
    pytest.importorskip("cv2")
    yunet = YuNet(data_dir / "yunet" / "yunet_n_dynamic.onnx")
    imagenet = (astronaut / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    for image in imagenet, astronaut / 127.5 - 1:
        np.testing.assert_array_equal(yunet(image), yunet(astronaut))
