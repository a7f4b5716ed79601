"""Phones' files, very large ones, and files that have no path."""

import io
import os
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastlm
from fastlm.io.images import IMAGE_SUFFIXES, as_array, image_size, read_image, read_reduced

BOX = [178, 85, 272, 178]


@pytest.mark.parametrize("turns", range(4))
def test_heic_is_turned_once(tmp_path, turns):
    """The file holds 96x64 pixels in four colours. As on phones, its EXIF repeats its rotation."""
    content = Path(__file__).with_name("turned.heic").read_bytes()
    path = tmp_path / "a.HEIC"
    path.write_bytes(content.replace(b"irot\x03", b"irot" + bytes([turns])))
    quarters = np.rot90([[[220, 30, 30], [30, 220, 30]], [[30, 30, 220], [0, 0, 0]]], turns)
    pixels = read_image(path)
    assert image_size(path) == pixels.shape[1::-1] == [(96, 64), (64, 96)][turns % 2]
    np.testing.assert_allclose(pixels[np.ix_([8, -8], [8, -8])], quarters, atol=8)
    assert {".heic", ".heif"} <= set(IMAGE_SUFFIXES) and "HEIF" not in Image.OPEN
    with pytest.raises(OSError, match="the image"):
        read_image(content[:-40])


def jpeg_that_claims(width, height):
    """Decoders fill in what the scan lacks with grey."""
    file = io.BytesIO()
    Image.new("L", (8, 8)).save(file, "JPEG")
    return file.getvalue().replace(b"\x08\0\x08\0\x08", struct.pack(">BHH", 8, height, width), 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(12000, 9000), (16320, 12240), (16384, 12288)])
def test_a_phones_largest_photos_are_read_quietly(tmp_path, size):
    path = tmp_path / "a.jpg"
    path.write_bytes(jpeg_that_claims(*size))
    assert image_size(path) == size
    assert read_reduced(path, 8).pixels.shape == (size[1] // 8, size[0] // 8)
    with pytest.raises((Image.DecompressionBombWarning, Image.DecompressionBombError)):
        Image.open(io.BytesIO(path.read_bytes()))


def test_the_programs_own_limit_holds(monkeypatch):
    huge = jpeg_that_claims(16320, 12240)
    with (
        fastlm.io.opening.opened(huge),
        ThreadPoolExecutor() as pool,
        pytest.raises(Image.DecompressionBombError),
    ):
        pool.submit(Image.open, io.BytesIO(huge)).result()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(ValueError, match="limit"):
        read_image(jpeg_that_claims(100, 100))


class Stream(io.RawIOBase):
    def __init__(self, content):
        self.read = io.BytesIO(content).read


def test_bytes_and_open_files_serve_wherever_a_path_does(tmp_path, astronaut):
    path, exif, model = tmp_path / "a.jpg", Image.Exif(), fastlm.load()
    exif[274] = 6
    Image.fromarray(np.rot90(astronaut)).save(path, exif=exif)
    content, faces = path.read_bytes(), model.align(path, BOX)
    crops = faces.crops(path, channels="bgr").images
    with path.open("rb") as file:
        for image in content, bytearray(content), memoryview(content), io.BytesIO(content), file:
            np.testing.assert_array_equal(model.align(image, BOX).points, faces.points)
            np.testing.assert_array_equal(faces.crops(image, channels="bgr").images, crops)
            assert faces.draw(image, "bgr") == faces.draw(path)
            assert len(model.align_batch([image, image])) == 2
            assert model.refine(image, faces.points).scores[0] > 0.9
            assert len(fastlm.Tracker(model).update(image)) == 1
            assert fastlm.evaluate(model, fastlm.Dataset([image], faces.points)).mean < 2
            with pytest.raises(ValueError, match="use align"):
                model.align_batch(image)
        assert file.read() == content
    np.testing.assert_array_equal(as_array(Stream(content)), as_array(path))
    with pytest.raises(OSError, match=r"a\.jpg.*closed"):
        as_array(file)
    with path.open() as text, pytest.raises(ValueError, match=r"a\.jpg is open as text"):
        as_array(text)
    with pytest.raises(OSError, match=r"^the image is corrupt"):
        as_array(b"")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="Windows has no FIFOs")
@pytest.mark.parametrize("read", [read_image, image_size])
def test_a_pipe_is_refused_without_waiting(tmp_path, read):
    os.mkfifo(tmp_path / "f.jpg")
    messages = []

    def try_reading():
        with pytest.raises(OSError) as caught:
            read(tmp_path / "f.jpg")
        messages.append(str(caught.value))

    thread = threading.Thread(target=try_reading, daemon=True)
    thread.start()
    thread.join(20)
    assert len(messages) == 1 and "f.jpg is a folder, a pipe" in messages[0]


def deep_png(pixels):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + rows, b"IEND"]))


def deep_ppm(pixels):
    return b"P6 %d %d 65535 " % pixels.shape[1::-1] + pixels.astype(">u2").tobytes()


@pytest.mark.parametrize("encode", [deep_png, deep_ppm])
@pytest.mark.parametrize("hot", [0, 65535])
def test_12_bit_colour_is_refused_in_every_form(tmp_path, astronaut, encode, hot):
    path, deep = tmp_path / "deep", astronaut[:40, :60].astype(np.uint16) * 15
    deep[9, 9] = hot
    path.write_bytes(encode(deep))
    with Image.open(path) as image:
        for form in path, path.read_bytes(), image, image:  # the second time, it is loaded
            with pytest.raises(OSError, match="12 bits"):
                as_array(form)
    Image.fromarray(astronaut // 20).save(path, "PNG")
    with Image.open(path) as dark:
        np.testing.assert_array_equal(as_array(dark), astronaut // 20)
