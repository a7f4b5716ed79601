"""Synthetic video with known motion, for measuring and testing the tracker."""

import functools

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from skimage import data

from fastlm.core.geometry import as_complex, as_points
from fastlm.faces.pose import head_pose
from fastlm.markup import FACE68

# scikit-image's pictures without a face.
FACELESS = """brick.png cell.png chelsea.png chessboard_GRAY.png chessboard_RGB.png clock_motion.png
coffee.png coins.png color.png grass.png gravel.png horse.png hubble_deep_field.jpg ihc.png logo.png
microaneurysms.png moon.png motorcycle_left.png motorcycle_right.png page.png phantom.png retina.jpg
rocket.jpg text.png""".split()  # noqa: SIM905
MIDDLE = 320 + 240j
_FACE, _REACH = 224 + 122j, 100  # the centre of the astronaut's head, and the radius cut around it


@functools.cache
def _layers():
    head = Image.fromarray(data.astronaut())
    mask = Image.new("L", head.size)
    ImageDraw.Draw(mask).circle((_FACE.real, _FACE.imag), _REACH, 255)
    head.putalpha(mask.filter(ImageFilter.GaussianBlur(4)))
    return Image.fromarray(data.coffee()).resize((640, 480)), head


def scene(*centres, roll=0.0, scale=1.0):
    """Return a 640x480 frame with a head at each complex centre, the last in front."""
    background, head = _layers()
    frame = background.copy()
    back, reach = np.exp(-1j * np.radians(roll)) / scale, int(1.1 * _REACH * scale)
    for centre in centres:
        left, top = int(centre.real) - reach, int(centre.imag) - reach
        # Pillow puts pixel centres at halves.
        shift = _FACE + 0.5 + 0.5j + back * (complex(left, top) - centre - 0.5 - 0.5j)
        matrix = back.real, -back.imag, shift.real, back.imag, back.real, shift.imag
        moved = head.transform((2 * reach,) * 2, Image.AFFINE, matrix, Image.BILINEAR)
        frame.paste(moved, (left, top), moved)
    return np.asarray(frame)


def resized(image, scale):
    size = round(image.shape[1] * scale), round(image.shape[0] * scale)
    return np.asarray(Image.fromarray(image).resize(size, Image.BICUBIC))


def crossing(speed, other_speed=0.0, scale=0.6):
    """Yield frames in which a head passes behind another, from the left, at pixels a frame."""
    reach = int(200 * scale / (speed + other_speed)) + 6
    for step in range(-reach, reach + 1):
        yield scene(MIDDLE + speed * step, MIDDLE - other_speed * step, scale=scale)


def noisy(frame, count, sigma):
    """Yield copies of a frame with Gaussian sensor noise of `sigma` grey levels."""
    random = np.random.default_rng(0)
    noise = (sigma * random.standard_normal(2 * frame.size, np.float32)).round().astype(np.int16)
    for start in random.choice(frame.size, count, replace=False):
        grain = noise[start : start + frame.size].reshape(frame.shape)
        yield (frame + grain).clip(0, 255).astype(np.uint8)


def follow(tracker, frames, fps=30):
    """Return the tracker's result for each frame."""
    return [tracker.update(frame, index / fps) for index, frame in enumerate(frames)]


def shapes_of(results):
    """Return the complex (frames, N) points of the only face in each result."""
    return as_complex(np.array([faces.points.squeeze(0) for faces in results], np.float64))


def jitter(shapes):
    """Return the RMS distance of points from their mean place, and from their last place."""
    return np.sqrt(shapes.var(0).mean()), np.sqrt(np.mean(abs(np.diff(shapes, axis=0)) ** 2))


def lag(shapes, truth):
    """Return the delay, in frames, that best explains how complex shapes miss the true ones."""
    velocity = np.gradient(truth, axis=0)
    return ((truth - shapes) * velocity.conj()).real.sum() / (abs(velocity) ** 2).sum()


def opening(rings):
    """Return the height over the width of complex (frames, k) outlines that start at a corner."""
    half = rings.shape[1] // 2
    return abs(rings[:, 1:half] - rings[:, :half:-1]).mean(1) / abs(rings[:, 0] - rings[:, half])


def strays(shapes, fits):
    """Return the most that 68-point shapes differ from fits in yaw, and in an eye's opening."""
    yaws = [head_pose(as_points(each), FACE68)[:, 0] for each in (shapes, fits)]
    eyes = [opening(each[:, 36:48].reshape(-1, 6)) for each in (shapes, fits)]
    return abs(np.subtract(*yaws)).max(), abs(np.subtract(*eyes)).max()
