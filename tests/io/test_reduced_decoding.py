import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fastlm.io.images import read_image, read_reduced


def centre_of_mass(pixels):
    weights = np.where(pixels > 4, pixels, 0).astype(float)
    ys, xs = np.indices(weights.shape)
    return np.array([(xs * weights).sum(), (ys * weights).sum()]) / weights.sum()


@pytest.mark.parametrize("orientation", range(1, 9))
@given(
    width=st.integers(150, 170), height=st.integers(120, 140), step=st.sampled_from([1, 2, 4, 8])
)
def test_a_spot_keeps_its_place(tmp_path_factory, orientation, width, height, step):
    path = tmp_path_factory.getbasetemp() / "spot.jpg"
    ys, xs = np.indices((height, width))
    spot = 255 * np.exp(-((xs - 60.3) ** 2 + (ys - 70.6) ** 2) / 300)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(spot.astype(np.uint8)).convert("RGB").save(path, quality=98, exif=exif)
    reduced = read_reduced(path, step * 1.9)
    assert reduced.step == step and reduced.pixels.ndim == 2
    found = centre_of_mass(reduced.pixels) * step + reduced.origin
    np.testing.assert_allclose(found, centre_of_mass(read_image(path)[..., 0]), atol=0.15)
    in_colour = read_reduced(path, step * 1.9, colour=True)
    assert in_colour[1:] == reduced[1:]
    np.testing.assert_array_equal(in_colour.pixels[..., 1], reduced.pixels)


@pytest.mark.parametrize("progressive", [False, True])
def test_the_luma_is_pillows_own(tmp_path, astronaut, progressive):
    Image.fromarray(astronaut[:101, :203]).save(tmp_path / "a.jpg", progressive=progressive)
    with Image.open(tmp_path / "a.jpg") as image:
        image.draft("L", None)
        np.testing.assert_array_equal(read_reduced(tmp_path / "a.jpg", 1).pixels, image)


@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 8), st.booleans())
def test_colour_is_pillows_own(astronaut, width, height, orientation, progressive):
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = orientation
    photo = Image.fromarray(astronaut[300:, 100:][:height, :width])
    photo.save(file, "JPEG", exif=exif, progressive=progressive)
    np.testing.assert_array_equal(read_reduced(file, 1, colour=True).pixels, read_image(file))


@pytest.mark.parametrize(
    ("name", "mode", "size", "step"),
    [("a.png", "RGB", 64, 1), ("a.jpg", "CMYK", 64, 8), ("a.jpg", "L", 3, 2), ("a.jpg", "L", 1, 1)],
)
def test_other_kinds_of_file(tmp_path, name, mode, size, step):
    Image.new("RGB", (size, size), (90, 90, 90)).convert(mode).save(tmp_path / name)
    reduced = read_reduced(tmp_path / name, 100)
    assert reduced.step == step and len(reduced.pixels) == -(-size // step)
    np.testing.assert_allclose(reduced.pixels, 90, atol=2)
