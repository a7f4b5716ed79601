"""face478, and what follows from its points."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from turning import sweep, turned_head

import fastlm
from fastlm.core.geometry import as_complex, as_points, bounding_boxes
from fastlm.faces.measures import measures
from fastlm.faces.mesh import rotations
from fastlm.faces.smoothing import ShapeFilter
from fastlm.markup import FACE7, FACE68
from recipes.face478.turning import rotation

BOX = [178, 85, 272, 178]


@pytest.fixture(scope="module")
def model():
    return fastlm.load("face478")


@pytest.fixture(scope="module")
def faces(model, astronaut):
    return model.align(astronaut, BOX)


def turned(faces, yaw, pitch=0):
    """Return the face as a solid, seen at these angles."""
    solid = np.c_[faces.points[0] - faces.points[0].mean(0), faces.depth[0]]
    solid = solid @ rotations(faces.points)[0] @ rotation(*np.radians([yaw, pitch])).T
    return replace(faces, points=solid[None, :, :2].astype(np.float32) + 200)


def table(named):
    return np.array(list(named.values())).T


def test_the_mesh_lies_on_the_face(model, faces, astronaut):
    for each in faces, model.align(astronaut)[0], model.refine(astronaut, faces.points + 4):
        irises = each.points[0, [468, 473]]
        assert np.linalg.norm(irises - [[203, 101], [247, 104]], axis=1).max() < 3
        assert each.scores[0] > 0.9
    assert faces.depth[0].argmin() in (1, 4) and faces.depth[0, [127, 356]].min() > 25
    expressions = faces.expressions()
    assert len(expressions) == 52
    assert expressions["mouthSmileLeft"] > 0.5 > expressions["eyeBlinkLeft"]


def test_its_68_points_are_near_those_of_face68(faces, astronaut):
    own, other = faces.to_markup("ibug68"), fastlm.load().align(astronaut, BOX)
    assert (own.markup, own.depth, own.confidence.shape) == (FACE68, None, (1, 68))
    assert np.linalg.norm(own.points - other.points, axis=2).mean() < 3.5
    assert (abs(own.pose() - faces.pose()) < [4, 13, 4]).all()  # a smile moves the 68's pitch
    with pytest.raises(ValueError, match="from 'ibug68'"):
        own.to_markup("mediapipe478")
    with pytest.raises(ValueError, match="use face478"):
        own.expressions()


@given(st.floats(0.2, 30), st.floats(-170, 170), st.floats(-3000, 3000), st.floats(-70, 70))
def test_what_follows_from_the_points_moves_with_them(faces, scale, roll, shift, yaw):
    faces, a, b = turned(faces, yaw), scale * np.exp(1j * np.radians(roll)), shift * (1 - 0.5j)
    moved = replace(faces, points=as_points(a * as_complex(faces.points) + b))
    np.testing.assert_allclose(moved.depth / scale, faces.depth, atol=0.05)
    np.testing.assert_allclose(moved.pose() - [0, 0, roll], faces.pose(), atol=0.05)
    np.testing.assert_allclose(table(moved.expressions()), table(faces.expressions()), atol=5e-3)
    np.testing.assert_allclose(table(moved.measures()), table(faces.measures()), atol=2e-3)
    first, second = (as_complex(each.to_markup("ibug68").points) for each in (faces, moved))
    np.testing.assert_allclose((second - b) / a, first, atol=0.05)


@given(st.floats(-70, 70), st.floats(-20, 20))
def test_mirroring_swaps_the_sides(faces, yaw, pitch):
    """The network learned this symmetry, so it holds only roughly."""
    faces, order = turned(faces, yaw, pitch), list(faces.markup.mirror)
    mirrored = replace(faces, points=faces.points[:, order] * np.float32([-1, 1]))
    assert abs(mirrored.depth[:, order] - faces.depth).mean() < 2
    np.testing.assert_allclose(mirrored.pose() * [-1, 1, -1], faces.pose(), atol=4)
    first, second = (each.to_markup("ibug68").points for each in (faces, mirrored))
    np.testing.assert_allclose(second[:, FACE68.mirror] * [-1, 1], first, atol=0.05)
    first, second = (table(each.measures()) for each in (faces, mirrored))
    np.testing.assert_allclose(second[:, [1, 0, 2, 3, 4]] * [1, 1, 1, -1, 1], first, atol=0.08)
    first, second = faces.expressions(), mirrored.expressions()
    for name in "eyeBlink", "mouthSmile", "browOuterUp":
        assert abs(first[f"{name}Left"] - second[f"{name}Right"]) < 0.3


@pytest.mark.parametrize(("yaw", "pitch"), [(-45, 0), (45, 10), (20, -25)])
def test_a_turn_changes_the_pose_and_not_the_measures(faces, yaw, pitch):
    other = turned(faces, yaw, pitch)
    np.testing.assert_allclose(other.pose()[0], [yaw, pitch, 0], atol=6)
    np.testing.assert_allclose(table(other.measures())[:, :3], table(faces.measures())[:, :3], 0.15)
    np.testing.assert_allclose(table(other.measures()), table(faces.measures()), atol=0.06)


def test_measures_follow_their_own_part(faces):
    before, points = faces.measures(), faces.points.copy()
    eye = list(faces.markup.parts["left_eye"])
    points[:, eye[1:8]] = points[:, eye[:8:-1]]
    points[:, 468:] += [3, -1]
    after = replace(faces, points=points).measures()
    assert after["left_eye_opening"] < 0.06 and before["left_eye_opening"] > 0.18
    assert after["right_eye_opening"] == pytest.approx(before["right_eye_opening"], abs=0.03)
    assert after["gaze_right"] > before["gaze_right"] + 0.1 and after["gaze_up"] > before["gaze_up"]


def test_measures_of_the_68_points_are_aspect_ratios():
    points = np.zeros((1, 68, 2), np.float32)
    points[0, 36:42] = [0, 0], [3, -1], [7, -2], [10, 0], [7, 2], [3, 1]
    points[0, 60:] = [0, 0], [5, 0], [10, 0], [15, 0], [20, 0], [15, 9], [10, 12], [5, 9]
    expected = {"left_eye_opening": 0.3, "right_eye_opening": 0, "mouth_opening": 0.5}
    assert {k: v.item() for k, v in measures(points, FACE68).items()} == pytest.approx(expected)
    with pytest.raises(ValueError, match="'flandmark7' lacks"):
        measures(points[:, :7], FACE7)


def everything(faces):
    tables = table(faces.measures()), table(faces.expressions())
    return faces.depth, faces.pose(), *tables, faces.to_markup("ibug68").points


@pytest.mark.parametrize("count", [0, 600])
def test_any_number_of_faces(faces, count):
    few, rows = (
        fastlm.Faces.concatenate([turned(faces, yaw) for yaw in (0, 30, -60)]),
        np.r_[:count],
    )
    for many, expected in zip(everything(few[rows % 3]), everything(few), strict=True):
        assert many.dtype == np.float32
        np.testing.assert_allclose(many, expected[rows % 3], atol=0.01)


def test_points_that_are_no_face(faces):
    assert all(
        np.isfinite(each).all() for each in everything(replace(faces, points=faces.points * 0))
    )
    with pytest.raises(ValueError, match="finite"):
        replace(faces, points=faces.points * np.nan).measures()


@pytest.mark.parametrize("template", [None, "arcface", "dlib", "ffhq"])
def test_crops_are_placed_as_those_of_face68(faces, astronaut, template):
    others = fastlm.load().align(astronaut, BOX)
    own, other = (each.crops(astronaut, 112, template=template) for each in (faces, others))
    gaps = np.c_[others.points[0], np.ones(68)] @ (own.transforms - other.transforms)[0].T
    assert abs(gaps).mean() < 2.5
    assert faces[:0].crops(astronaut, 112, template=template).images.shape == (0, 112, 112, 3)
    if template in ("dlib", "ffhq"):
        converted = faces.to_markup("ibug68").crops(astronaut, 112, template=template)
        np.testing.assert_array_equal(own.images, converted.images)


@pytest.mark.parametrize("scale", [0.5, 1, 2, 8])
def test_a_drawing_leaves_the_face_visible(faces, scale):
    points = (faces.points - faces.points.min(1)) * scale
    size = points.max(1)[0].astype(int) + 2
    picture = np.array(replace(faces, points=points).draw(Image.new("RGB", size.tolist())))
    assert 0.01 < picture.any(2).mean() < 0.2


def test_evaluating_on_labels_of_either_markup(model, faces, astronaut):
    for labels in faces, faces.to_markup("ibug68"):
        report = fastlm.evaluate(model, fastlm.Dataset([astronaut], labels.points))
        assert report.markup == labels.markup and report.mean < 2


@pytest.mark.parametrize("step", [1, 4, 12])
def test_smoothing_keeps_the_yaw_and_the_eyes_near_the_fit(faces, step):
    rng, eye = np.random.default_rng(0), list(faces.markup.parts["left_eye"])
    fits = fastlm.Faces.concatenate([turned(faces, yaw) for yaw in range(-60, 61, step)])
    fits.points[5::6, eye[1:8]] = fits.points[5::6, eye[:8:-1]]
    fits.points += rng.normal(0, 0.1, fits.points.shape)
    shapes = as_complex(fits.points)
    steady = ShapeFilter(shapes[0], faces.markup)
    smooth = replace(fits, points=as_points([steady.update(shape, 1 / 240) for shape in shapes]))
    assert abs(smooth.pose() - fits.pose()).max() < 6
    assert abs(table(smooth.measures()) - table(fits.measures()))[:, :2].max() < 0.07


def test_a_head_turned_from_profile_to_profile_keeps_its_id_and_a_steady_yaw(model):
    yaws, results = sweep(fastlm.Tracker(model))
    assert {tuple(faces.ids) for faces in results} == {(0,)}
    misses = fastlm.Faces.concatenate(results).pose()[:, 0] - yaws
    assert abs(misses).max() < 12 and abs(np.diff(misses)).max() < 6


@pytest.mark.parametrize("yaw", [-70, 70])
def test_the_68_points_keep_to_the_outline_of_a_turned_head(model, yaw):
    frame, points = turned_head(yaw)
    faces = model.refine(frame, points)
    far, hidden = (14, 323) if yaw > 0 else (2, 93)
    assert (faces.to_markup("ibug68").points[0, far, 0] - faces.points[0, hidden, 0]) / yaw > 0.2


def test_confidence_is_low_on_the_far_side(model, data_dir):
    data = fastlm.read_dataset(data_dir / "aflw2000/test.csv")
    poses = np.genfromtxt(data_dir / "aflw2000/test_poses.csv", delimiter=",", names=True)
    rows = np.flatnonzero(poses["abs_yaw"] > 60)[:40]
    faces = model.align_batch(data[rows].images, bounding_boxes(data.points[rows])[:, None])
    left = [234, 93, 132, 58, 33, 70]  # of the ear, the jaw, the eye and the brow
    sides = faces.confidence[:, [left, np.array(faces.markup.mirror)[left]]].mean(2)
    near, far = np.where(poses["r20"][rows, None] > 0, sides, sides[:, ::-1]).T
    assert far.mean() < 0.25 and near.mean() > 0.55 and (near > far).mean() > 0.9
