from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from fastlm.core.boxes import as_boxes
from fastlm.io.atomic import atomic_write
from fastlm.io.images import as_array, as_rgb8, image_size, read_image


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "CMYK", "LA", "L", "1"])
def test_modes(tmp_path, astronaut, mode):
    image = Image.fromarray(astronaut[:40, :60]).convert(mode)
    image.save(tmp_path / "é.TIF")
    np.testing.assert_array_equal(as_rgb8(tmp_path / "é.TIF"), image.convert("RGB"))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_exif_orientation(tmp_path, astronaut, suffix):
    upright, path, exif = astronaut[:40, :60], tmp_path / f"a.{suffix}", Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(upright)).save(path, exif=exif)
    np.testing.assert_array_equal(read_image(path), upright)
    assert image_size(path) == (60, 40)
    with Image.open(path) as image:
        np.testing.assert_array_equal(as_array(image), upright)


@pytest.mark.parametrize(("dtype", "top"), [("u2", 1023), (">u2", 4095), ("i4", 65535), ("f4", 1)])
def test_depths(tmp_path, dtype, top):
    grey = np.arange(256).reshape(16, 16)
    deep = (grey * top / 255).astype(dtype)
    Image.fromarray(deep).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), deep)
    np.testing.assert_array_equal(as_rgb8(deep)[..., 1], grey)


def test_16_bit_colour_is_read_or_refused(tmp_path, astronaut):
    cv2 = pytest.importorskip("cv2")
    path, deep = str(tmp_path / "a.png"), astronaut[:40, :60, ::-1].astype(np.uint16)
    cv2.imwrite(path, deep * 257)
    np.testing.assert_array_equal(read_image(path), astronaut[:40, :60])
    cv2.imwrite(path, deep * 4)
    with pytest.raises(OSError, match="12 bits"):
        read_image(path)


def test_bad_files(tmp_path, astronaut):
    path = tmp_path / "a.jpg"
    Image.fromarray(astronaut).save(path)
    for content, message in [(path.read_bytes()[:3000], "truncated"), (b"hello", "not an image")]:
        path.write_bytes(content)
        with pytest.raises(OSError, match=f"a.jpg.*{message}"):
            read_image(path)
    path.write_bytes(b"P5 20000 20000 255 ")
    with pytest.raises(ValueError, match="limit"):
        read_image(path)


def test_arrays_pass_untouched_or_are_refused(astronaut):
    view = astronaut[::-2, :, ::-1]
    assert as_array(view) is view
    for message, image in {
        "imread": None,
        "come first": np.zeros((3, 9, 9)),
        "shape": np.zeros(9),
        "empty": np.zeros((0, 9)),
        "real numbers": np.zeros((9, 9), complex),
        "limit": np.broadcast_to(0, (20000, 20000)),
    }.items():
        with pytest.raises(ValueError, match=message):
            as_array(image)


def test_box_forms():
    assert as_boxes([]).shape == (0, 4)
    assert as_boxes((1, 2, 30, 40)).tolist() == [[1, 2, 30, 40]]
    assert as_boxes(np.uint8([200, 2, 200, 40]), "xywh").tolist() == [[200, 2, 400, 42]]
    for bad in (None, "abcd", [[1, 2, 3]], [[1, 2, 3, 4], [1]]):
        with pytest.raises(ValueError, match="boxes must"):
            as_boxes(bad)


def test_dlib_rectangles():
    dlib = pytest.importorskip("dlib")
    rectangle = dlib.rectangle(1, 2, 30, 40)
    detection = SimpleNamespace(rect=rectangle)  # dlib.mmod_rectangle has no constructor.
    for boxes in (rectangle, dlib.rectangles([rectangle]), [detection]):
        assert as_boxes(boxes).tolist() == as_boxes(boxes, "xywh").tolist() == [[1, 2, 30, 40]]


@pytest.mark.parametrize("count", [0, 100])
@pytest.mark.parametrize(
    ("x1", "message"),
    [(np.nan, "NaN"), (np.inf, "NaN"), (5 + 1e-9, "empty"), (1, "inverted"), (1e99, "beyond")],
)
def test_bad_boxes_are_named(count, x1, message):
    with pytest.raises(ValueError, match=f"box {count} .*{message}"):
        as_boxes([[0, 0, 9, 9]] * count + [[5, 0, x1, 9]])


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "a.txt"
    with atomic_write(path, "w") as file:
        file.write("old")
    with pytest.raises(KeyError), atomic_write(path) as file:
        file.write(b"new")
        raise KeyError
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
