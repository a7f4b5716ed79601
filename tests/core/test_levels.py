"""Images that are not 8-bit: normalised for a network, or with hot pixels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy.ndimage import zoom

import fastlm
from fastlm.io.images import as_rgb8

BOX = [178, 85, 272, 178]
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
NORMALISED = {
    "-1..1": lambda rgb: np.float32(rgb / 127.5 - 1),
    "-1..1 in half floats": lambda rgb: np.float16(rgb / 127.5 - 1),
    "imagenet": lambda rgb: np.float32((rgb / 255 - MEAN) / DEVIATION),
    "less the mean": lambda rgb: rgb - 255 * MEAN,
    "int8": lambda rgb: (rgb.astype(int) - 128).astype(np.int8),
}


@pytest.fixture(scope="module")
def clean(astronaut):
    return fastlm.load().align(astronaut, BOX)


def misses(first, second):
    return abs(np.asarray(first, int) - np.asarray(second))


@pytest.mark.parametrize("form", NORMALISED.values(), ids=NORMALISED)
def test_normalised_images_give_the_photo_back(astronaut, clean, form):
    image, crop = form(astronaut), clean.crops(astronaut).images
    assert misses(as_rgb8(image), astronaut).max() <= 1
    assert misses(as_rgb8(image[..., ::-1], "bgr"), astronaut).max() <= 1
    assert misses(clean.draw(image), clean.draw(astronaut)).max() <= 1
    assert misses(clean.crops(image).images, crop).max() <= 1
    assert misses(clean.crops(image[..., ::-1], channels="bgr").images, crop[..., ::-1]).max() <= 1


@pytest.mark.parametrize(
    "form",
    [
        lambda rgb: (rgb - rgb.mean()) / rgb.std(),
        lambda rgb: rgb / 255 - 0.5,
        lambda rgb: rgb / 100,
        lambda rgb: (rgb * 257.0 - 32768).astype(np.int16),
    ],
)
def test_other_ranges_stay_visible(astronaut, form):
    for photo in astronaut, astronaut[..., 1]:
        rgb = as_rgb8(form(photo))
        assert np.corrcoef(rgb.ravel(), as_rgb8(photo).ravel())[0, 1] > 0.99 and rgb.std() > 35


@pytest.mark.parametrize("top", [1, 255])
def test_overshoot_and_noise_are_not_taken_for_another_range(astronaut, top):
    noise = np.random.default_rng(0).normal(0, 20, (400, 400, 3))
    rough = zoom(astronaut[:200, :200].astype(float), (2, 2, 1), order=2) + noise
    assert misses(as_rgb8(rough * top / 255), rough.clip(0, 255).round()).max() <= 1


SPOTS = {
    "one": np.s_[120, 222],
    "corner": np.s_[0, 0],
    "cluster": np.s_[60:63, 150:153],
    "many": tuple(np.random.default_rng(0).integers(0, 512, (2, 200))),
}


@pytest.mark.parametrize("spots", SPOTS.values(), ids=SPOTS)
@pytest.mark.parametrize(
    ("dtype", "top", "hot"),
    [("u2", 1023, 65535), ("u2", 1023, 1500), ("f4", 1, 1e4), ("f4", 1, 2), ("f4", 1, -9999)],
)
def test_hot_pixels_change_little(astronaut, clean, spots, dtype, top, hot):
    image, model = (astronaut * (top / 255)).astype(dtype), fastlm.load()
    image[spots] = hot
    for faces in model.align(image), model.align(image, BOX), model.align(image[..., 1]):
        assert len(faces) == 1 and faces.scores[0] > 0.9
        assert np.linalg.norm(faces.points - clean.points, axis=-1).mean() < 1
    assert misses(clean.crops(image).images, clean.crops(astronaut).images).mean() < 1
    assert misses(clean.draw(image), clean.draw(astronaut)).mean() < 1


def test_a_small_face_in_the_dark_is_no_hot_pixel(astronaut):
    image = np.random.default_rng(0).integers(0, 3, (1200, 1600), np.uint16)
    image[500:630, 700:820] = astronaut[60:190, 165:285, 1].astype(np.uint16) * 4
    assert len(fastlm.load().align(image)) == 1
    assert misses(as_rgb8(image)[500:630, 700:820, 1], astronaut[60:190, 165:285, 1]).max() <= 1


@pytest.mark.filterwarnings("error")
@given(
    arrays.arrays(
        st.sampled_from(["?", "i1", ">u2", "i8", "f2", "f4", "f8"]),
        st.tuples(st.integers(1, 20), st.integers(1, 20), st.integers(1, 4)),
    )
)
def test_any_values_convert_quietly(image):
    rgb = as_rgb8(image)
    assert (rgb.shape, rgb.dtype, rgb.flags.c_contiguous) == ((*image.shape[:2], 3), np.uint8, True)
