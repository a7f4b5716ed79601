"""Each crop template, against the recipe or the library that it comes from."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.transform import estimate_transform

import fastlm
from fastlm.core.geometry import as_complex, as_points
from fastlm.markup import FACE7

INSIGHTFACE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655],
     [70.7299, 92.2041]]
)  # fmt: skip


@pytest.fixture(scope="module")
def face(astronaut):
    return fastlm.load().align(astronaut, [178, 85, 272, 178])


def moved(face, a, centre):
    """Scale and turn a face, and round its points, as dlib holds them."""
    copy, shape = face[[0]], as_complex(face.points)
    copy.points = as_points((shape - shape.mean()) * a + centre).round()
    return copy


def five_points(face):
    points = face.points[0].astype(float)
    return np.array([points[36:42].mean(0), points[42:48].mean(0), *points[[30, 48, 54]]])


@pytest.mark.parametrize(
    ("size", "scale", "shift"),
    [(112, 1, 0), (128, 1, 8), (224, 2, 0), (256, 2, 16), (512, 4, 32), (896, 8, 0)],
)
def test_arcface_is_insightfaces(astronaut, face, size, scale, shift):
    target = INSIGHTFACE * scale + [shift, 0]
    matrix = estimate_transform("similarity", five_points(face), target).params[:2]
    images, transforms = face.crops(astronaut, size, template="arcface")
    np.testing.assert_allclose(transforms[0], matrix, atol=1e-4)
    expected = pytest.importorskip("cv2").warpAffine(astronaut, matrix, (size, size))
    assert abs(images[0].astype(int) - expected).mean() < 0.3


def dlib_shape(dlib, face):
    parts = [dlib.point(x, y) for x, y in face.points[0].astype(int).tolist()]
    return dlib.full_object_detection(dlib.rectangle(0, 0, 9, 9), parts)


@given(st.floats(0.4, 6), st.floats(-3.1, 3.1), st.integers(20, 300), st.floats(0, 1))
def test_dlib_puts_the_corners_where_dlib_does(astronaut, face, scale, roll, size, padding):
    dlib, face = pytest.importorskip("dlib"), moved(face, scale * np.exp(1j * roll), 200 + 250j)
    chip = dlib.get_face_chip_details(dlib_shape(dlib, face), size, padding)
    first = complex(chip.rect.left(), chip.rect.top())
    last = complex(chip.rect.right(), chip.rect.bottom())
    corners = (first + last + np.array([-1, 1]) * (last - first) * np.exp(1j * chip.angle)) / 2
    matrix = face.crops(astronaut, size, padding, template="dlib").transforms[0]
    found = as_points(corners) @ matrix[:, :2].T + matrix[:, 2]
    np.testing.assert_allclose(found, [[0, 0], [size - 1, size - 1]], atol=0.01)


def test_dlib_gives_dlibs_chip(astronaut, face):
    dlib = pytest.importorskip("dlib")
    face = moved(face, 1, as_complex(face.points).mean())
    expected = dlib.get_face_chip(astronaut.copy(), dlib_shape(dlib, face))
    assert abs(face.crops(astronaut, template="dlib").images[0].astype(int) - expected).mean() < 1


def ffhq(photo, face, size):
    """The steps of FFHQ's `recreate_aligned_images`, slowly and without its first shrinking."""
    left_eye, right_eye, _, *mouth = five_points(face)
    eyes = (left_eye + right_eye) / 2
    across, down = right_eye - left_eye, np.mean(mouth, 0) - eyes
    x = across + np.array([down[1], -down[0]])
    half = max(2 * np.hypot(*across), 1.8 * np.hypot(*down))
    x *= half / np.hypot(*x)
    y = np.array([-x[1], x[0]])
    quad = eyes + down / 10 + [-x - y, y - x, x + y, x - y]
    border = max(round(half / 5), 3)
    low, high = (
        np.floor(quad.min(0)).astype(int) - border,
        np.ceil(quad.max(0)).astype(int) + border,
    )
    start, stop = low.clip(0), np.minimum(high, photo.shape[1::-1])
    pixels, quad = photo[start[1] : stop[1], start[0] : stop[0]].astype(float), quad - start
    pads = np.array([start - low, high - stop]).T
    if pads.max() > border - 4:
        pads = pads.clip(round(0.6 * half))
        pixels, quad = np.pad(pixels, [pads[1], pads[0], (0, 0)], "reflect"), quad + pads[:, 0]
        (height, width, _), (v, u) = pixels.shape, np.indices(pixels.shape[:2])
        depths = np.array([u, width - 1 - u, v, height - 1 - v]) / pads.reshape(4, 1, 1)
        out = 1 - depths.min(0)[..., None]
        blurred = gaussian_filter(pixels, (half / 25, half / 25, 0))
        pixels += (blurred - pixels) * (3 * out + 1).clip(0, 1)
        pixels += (np.median(pixels, (0, 1)) - pixels) * out.clip(0, 1)
    picture, corners = Image.fromarray(pixels.round().astype(np.uint8)), (quad + 0.5).ravel()
    large = picture.transform((4 * size,) * 2, Image.QUAD, corners, Image.BILINEAR)
    return np.asarray(large.resize((size, size), Image.LANCZOS))


@pytest.mark.parametrize(
    ("a", "centre", "size"),
    [
        (1, 250 + 250j, 256),
        (1, 225 + 40j, 256),
        (1.3 + 0.7j, 490 + 470j, 256),
        (3j, 60 + 250j, 128),
    ],
)
def test_ffhq_follows_its_recipe_within_and_beyond_the_photo(astronaut, face, a, centre, size):
    face = moved(face, a, centre)
    blur = 1.5 * abs(a) * 256 / size  # so that the kind of filter matters little
    photo = gaussian_filter(astronaut, (blur, blur, 0))
    misses = abs(face.crops(photo, size, template="ffhq").images[0] - 1.0 * ffhq(photo, face, size))
    assert misses.mean() < 1 and np.percentile(misses, 99) < 8


@given(st.floats(0.02, 500), st.integers(-900, 1400), st.integers(1, 40), st.integers(1, 512))
def test_ffhq_takes_a_face_anywhere(face, scale, x, size, height):
    face = face[[0]]
    face.points = (face.points - face.points.mean(1)) * scale + [x, 0]
    crop = face.crops(np.full((height, 512), 0.4), size, template="ffhq").images
    assert crop.shape == (1, size, size, 3) and set(np.unique(crop)) <= set(range(103))
    assert not 0 <= x < 512 or scale < 0.2 or crop.min() == 102


def test_default_sizes_and_refusals(astronaut, face):
    for template, size in (None, 112), ("arcface", 112), ("dlib", 150), ("ffhq", 1024):
        assert face[:0].crops(astronaut, template=template).images.shape == (0, size, size, 3)
    seven, spot = face[[0]], moved(face, 0, 9)
    seven.points, seven.markup = face.points[:, :7], FACE7
    for faces, options, message in [
        (face, {"template": "vgg"}, "template must be"),
        (face, {"template": "arcface", "size": 150}, "112 or 128"),
        (seven, {"template": "dlib"}, "68 points"),
        *[(spot, {"template": name}, "one spot") for name in ("arcface", "dlib", "ffhq")],
    ]:
        with pytest.raises(ValueError, match=message):
            faces.crops(astronaut, **options)
