"""Reading images, and the gate that they pass before any kernel sees them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from fastlm.io.atomic import atomic_write

MAX_PIXELS = 150_000_000

_FORMATS = {
    "JPEG": ".jpg .jpeg .jpe .jfif",
    "PNG": ".png",
    "BMP": ".bmp",
    "GIF": ".gif",
    "PPM": ".pbm .pgm .ppm .pnm",
    "TIFF": ".tif .tiff",
    "WEBP": ".webp",
    "JPEG2000": ".jp2",
    "AVIF": ".avif",
}
IMAGE_SUFFIXES = frozenset(" ".join(_FORMATS.values()).split())  # In lower case.

_TOO_LARGE = f"is past the limit of {MAX_PIXELS:,} pixels; scale it down"


class Reduced(NamedTuple):
    """Pixels, of which (x, y) is centred on `origin + step * (x, y)` in the upright photo."""

    pixels: np.ndarray
    step: int
    origin: tuple[float, float]


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """Decode an image file, turned upright by its EXIF orientation.

    Returns
    -------
    (h, w), (h, w, 3) RGB or (h, w, 4) RGBA array, read-only
        uint8, or uint16, int32 or float32 for a grey file of that depth.
    """
    return read_reduced(path).pixels


def read_reduced(path: str | os.PathLike[str], max_step: float | None = None) -> Reduced:
    """Like `read_image`, but given `max_step`, take the shortcuts that a JPEG file offers.

    These are to decode only the luma, and to shrink by 2, 4 or 8 if that is at most `max_step`.
    """
    step, origin = 1, (0.0, 0.0)
    with _opened(path) as image:
        if max_step is not None and image.format in ("JPEG", "MPO"):
            step, origin = _draft(image, max_step)
            if image.mode == "L":
                return Reduced(_decode_grey(image), step, origin)
        narrowed = image.mode in ("RGB", "RGBA") and ";16" in str(getattr(image, "tile", ""))
        ImageOps.exif_transpose(image, in_place=True)
        pixels = _pixels(image)
    # Pillow keeps only the high byte of 16-bit colour, which leaves little of 10 or 12 bits.
    if narrowed and pixels[..., :3].max() < 16:
        raise OSError(
            f"{path} is 16-bit colour that uses at most 12 bits, which Pillow cannot read;"
            " save it as 8-bit or grey, or pass it as an array"
        )
    return Reduced(pixels, step, origin)


def _draft(image: Image.Image, max_step: float) -> tuple[int, tuple[float, float]]:
    width, height = image.size
    step = next((step for step in (8, 4, 2) if step <= min(max_step, width, height)), 1)
    drafted = image.draft("L", (width // step, height // step))
    step = round(width / drafted[1][2]) if drafted else 1
    if step == 1:
        return 1, (0.0, 0.0)
    # The last column and row may overhang the photo, and turning it can make them the first.
    turn = image.getexif().get(ExifTags.Base.Orientation)
    right, bottom = -width % step * (turn in (2, 3, 7, 8)), -height % step * (turn in (3, 4, 6, 7))
    left, top = (bottom, right) if turn in (5, 6, 7, 8) else (right, bottom)
    return step, ((step - 1) / 2 - left, (step - 1) / 2 - top)


def _decode_grey(image: Image.Image) -> np.ndarray:
    """Lend Pillow an array to decode into, which saves two copies that hold the GIL."""
    pixels = np.zeros(image.size[::-1], np.uint8)
    image.im = lent = Image.frombuffer("L", image.size, pixels).im
    ImageOps.exif_transpose(image, in_place=True)
    return pixels if image.im is lent else np.asarray(image)


def write_image(picture: Image.Image, path: str | os.PathLike[str]) -> None:
    """Save a picture atomically: as PNG if its name ends in .png, else as JPEG."""
    with atomic_write(path) as file:
        picture.save(
            file, "PNG" if os.fspath(path).lower().endswith(".png") else "JPEG", quality=92
        )


def image_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """Return the (width, height) of the upright image in a file."""
    with _opened(path) as image:
        # Pillow's TIFF reader gives the upright size itself.
        turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation)
        return (image.height, image.width) if turned in (5, 6, 7, 8) else image.size


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    with open(path, "rb") as file, _decoding(path), Image.open(file, formats=[*_FORMATS]) as image:
        _check_size(image)
        yield image


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError


@contextmanager
def _decoding(name: object) -> Iterator[None]:
    """Turn the many errors of Pillow's decoders into one line that names the image."""
    try:
        yield
    except Image.DecompressionBombError:
        raise ValueError(f"{name} {_TOO_LARGE}") from None
    except Image.UnidentifiedImageError:
        raise OSError(f"{name} is corrupt, or is not an image ({', '.join(_FORMATS)})") from None
    except MemoryError:
        raise
    except Exception as error:
        raise OSError(f"{name} cannot be decoded: {' '.join(str(error).split())}") from error


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode in ("1", "LA"):
        image = image.convert("L")
    elif image.mode not in ("L", "RGB", "RGBA", "I", "F") and not image.mode.startswith("I;16"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    pixels = np.asarray(image)
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def as_array(image: Any) -> np.ndarray:
    """Validate an image. An array is neither copied nor scanned.

    Parameters
    ----------
    image : path, Pillow image or array

    Returns
    -------
    (h, w) or (h, w, 1 to 4) array of booleans, integers or floats
        With any strides and byte order, and perhaps read-only.
    """
    if type(image) is not np.ndarray:
        image = _converted(image)
    shape = image.shape
    if image.dtype.kind not in "uifb":
        raise ValueError(f"an image must hold real numbers, not {image.dtype}")
    if len(shape) != 2 and (len(shape) != 3 or shape[2] > 4):
        advice = ""
        if len(shape) == 3 and shape[0] <= 4:
            advice = "; its channels come first, so pass image.transpose(1, 2, 0)"
        raise ValueError(f"an image must have the shape (h, w) or (h, w, 1-4), not {shape}{advice}")
    if not image.size:
        raise ValueError(f"the image is empty: its shape is {shape}")
    if shape[0] * shape[1] > MAX_PIXELS:
        raise ValueError(f"an image of {shape[1]}x{shape[0]} {_TOO_LARGE}")
    return image


def _converted(image: Any) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        return read_image(image)
    if isinstance(image, Image.Image):
        with _decoding(getattr(image, "filename", "") or "the image"):
            _check_size(image)
            return _pixels(ImageOps.exif_transpose(image))
    if image is None:
        raise ValueError("the image is None, which cv2.imread returns for a file it cannot read")
    if not hasattr(image, "__array__"):
        kind = type(image).__name__
        raise ValueError(f"an image must be an array, a Pillow image or a path, not {kind}")
    return np.asarray(image)


def as_rgb8(image: Any, channels: str = "rgb") -> np.ndarray:
    """Convert any image to (h, w, 3) uint8 RGB, which may be a view of it. Alpha is dropped.

    Other types than uint8 are scaled by the smallest usual range that holds them: 0-1, or
    8, 10, 12, 14, 16 or more bits. `channels` is the order of an array's colours, "rgb" or "bgr".
    """
    if channels not in ("rgb", "bgr"):
        raise ValueError(f"channels must be 'rgb' or 'bgr', not {channels!r}")
    pixels = np.atleast_3d(as_array(image))
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1]
    if channels == "bgr" and not isinstance(image, str | os.PathLike | Image.Image):
        pixels = pixels[..., ::-1]
    if pixels.dtype != np.uint8:
        with np.errstate(over="ignore"):
            values = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
        peak = float(values.max())
        # Resampling makes floats overshoot their range a little.
        slack = 1.25 if pixels.dtype.kind == "f" else 1
        ranges = (2**bits - 1 for bits in (1, 8, 10, 12, 14, 16))
        white = next((top for top in ranges if peak <= top * slack), peak)
        values.clip(0, white, out=values)
        values *= 255 / white
        pixels = np.rint(values, out=values).astype(np.uint8)
    return pixels if pixels.shape[2] == 3 else pixels.repeat(3, 2)


def whole_box(image: Any) -> tuple[float, float, float, float]:
    """Return the box around a whole image, without decoding it if it is a file."""
    is_file = isinstance(image, str | os.PathLike)
    width, height = image_size(image) if is_file else as_array(image).shape[1::-1]
    return -0.5, -0.5, width - 0.5, height - 0.5
