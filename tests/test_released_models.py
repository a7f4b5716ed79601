"""Models that 0.1.0 saved give the points that 0.1.0 gave. Never regenerate `format1/`."""

import json
from pathlib import Path

import numpy as np
import pytest

import fastlm

FOLDER = Path(__file__).with_name("format1")
FIN = np.array([-30 - 18j, 8 - 26j, 34 - 2j, 16 + 24j, -12 + 8j])  # what the models learned
# Each object's scale and roll, and its centre. The large ones are shrunk on their way in.
POSES = (1, 70 + 60j), (0.7 + 0.1j, 190 + 70j), (2.2 - 0.3j, 130 + 250j), (4.5, 440 + 200j)


def scene():
    """Return a colour picture of four fins and their boxes, made by arithmetic alone."""
    y, x = np.indices((400, 640))
    grey, boxes = 40.0 + (7 * x + 13 * y + x * y) % 5, []
    for number, (a, centre) in enumerate(POSES):
        corners = a * (FIN + np.roll([2, -1j, 1 + 2j, -2, 1j], number)) + centre
        edges = np.roll(corners, -1) - corners
        depth = (((x + 1j * y)[..., None] - corners) * (edges / abs(edges)).conj()).imag.min(-1)
        grey += 160 * (0.5 + depth / (2 * abs(a))).clip(0, 1)
        box = corners.real.min(), corners.imag.min(), corners.real.max(), corners.imag.max()
        boxes.append(np.round(box + abs(a) * np.array([2, -1, 1, -2])))
    return (grey[..., None] + [9.25, 0.25, -13.75]).astype(np.uint8), np.array(boxes)


@pytest.mark.parametrize("method", ["fast", "sdm", "sparse", "clm"])
def test_a_released_model_gives_the_released_points(method):
    released = json.loads((FOLDER / "points.json").read_text())[method]
    points = fastlm.load(FOLDER / f"{method}.flm").align(*scene()).points
    assert np.linalg.norm(points - released, axis=-1).max() < 0.05
