import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import fastlm
from fastlm.faces import mesh
from fastlm.faces.pose import MEAN_FACE, STIFF, head_pose
from fastlm.markup import FACE7, FACE68


def posed(angles, face=MEAN_FACE):
    """Project a face at (n, 3) yaws, pitches and rolls."""
    yaw, pitch, roll = np.atleast_2d(angles).T
    turns = Rotation.from_euler("xyz", np.stack([-pitch, -yaw, roll], 1), degrees=True)
    points = np.zeros((len(yaw), 68, 2))
    points[:, STIFF] = 90 * face @ turns.as_matrix()[:, :2].transpose(0, 2, 1) + [300, 200]
    return points


@given(st.floats(-80, 80), st.floats(-80, 80), st.floats(-179, 179))
def test_recovers_known_angles(yaw, pitch, roll):
    angles = head_pose(posed([yaw, pitch, roll]), FACE68)
    np.testing.assert_allclose(angles, [[yaw, pitch, roll]], atol=1e-3)


def test_signs_are_as_documented():
    front, yawed, pitched, rolled = posed(np.r_[np.zeros((1, 3)), 20 * np.eye(3)])
    assert yawed[30, 0] > front[30, 0]  # the nose points right
    assert pitched[30, 1] < front[30, 1]  # up
    assert rolled[45, 1] > rolled[36, 1]  # clockwise: the right eye is lower


def test_mirroring_and_turning_a_photo(astronaut):
    model = fastlm.load()
    faces = model.align(astronaut, [178, 75, 272, 175])
    assert (abs(faces.pose()) < [10, 22, 10]).all()
    mirrored = faces.points[:, FACE68.mirror] * [-1, 1]
    np.testing.assert_allclose(head_pose(mirrored, FACE68), faces.pose() * [-1, 1, -1], atol=0.01)
    turned = model.refine(np.rot90(astronaut, -1), faces.points[..., ::-1] * [-1, 1] + [511, 0])
    np.testing.assert_allclose(turned.pose() - [0, 0, 90], faces.pose(), atol=4)
    assert faces[:0].pose().shape == (0, 3)


def test_bad_input():
    with pytest.raises(ValueError, match="the 68 or the 478 points, not 'flandmark7'"):
        head_pose(np.ones((1, 7, 2)), FACE7)
    with pytest.raises(ValueError, match="not 'generic68'"):
        head_pose(np.ones((1, 68, 2)), fastlm.Markup("generic68", 68))
    with pytest.raises(ValueError, match="finite"):
        head_pose(np.full((1, 68, 2), np.nan), FACE68)


def test_the_mean_face_is_that_of_face478():
    stiff, face = mesh.stiff_face()
    shared = {36: 33, 39: 133, 42: 362, 45: 263, 33: 2}  # landmarks that both markups have
    own = MEAN_FACE[[STIFF.index(point) for point in shared]]
    other = face[stiff.searchsorted(list(shared.values()))]
    np.testing.assert_allclose(own - own[0], (other - other[0]) / np.ptp(other[:, 0]), atol=0.03)
