"""How open the eyes and the mouth are, and where the eyes look."""

import numpy as np

from fastlm.core.boxes import check_points
from fastlm.core.geometry import as_complex
from fastlm.faces import mesh
from fastlm.markup import Indices, Markup

_OPENINGS = "left_eye_opening", "right_eye_opening", "mouth_opening"
_GAZE = "gaze_right", "gaze_up"


def rings_of(markup: Markup) -> list[Indices]:
    """Return the closed outlines of four points or more, without their repeated point."""
    return [line[:-1] for line in markup.outlines if len(line) > 4 and line[0] == line[-1]]


def opening(rings: np.ndarray) -> np.ndarray:
    """Return the mean height over the width of complex (n, k) rings that start at a corner.

    The smoothing kernel bounds the change of this same ratio.
    """
    half = rings.shape[1] // 2
    heights = abs(rings[:, 1:half] - rings[:, :-half:-1]).mean(1)
    return heights / abs(rings[:, 0] - rings[:, half]).clip(1e-6)


def measures(points: np.ndarray, markup: Markup) -> dict[str, np.ndarray]:
    """See `Faces.measures`."""
    rings, mouth = rings_of(markup), set(markup.parts.get("mouth", ()))
    eyes = [ring for corner in markup.eye_corners or () for ring in rings if corner in ring]
    lips = [ring for ring in rings if mouth.issuperset(ring)][-1:]  # their inner edge comes last
    if len(eyes) != 2 or not lips:
        raise ValueError(
            f"measures need outlines of the eyes and the lips, which {markup.name!r} lacks;"
            " use face478 or face68"
        )

    def openings(shapes: np.ndarray) -> list[np.ndarray]:
        return [opening(shapes[:, ring]) for ring in (*eyes, *lips)]

    def from_the_front(points: np.ndarray) -> np.ndarray:
        shapes = as_complex(mesh.frontal(points))
        corners = shapes[:, [(eye[0], eye[len(eye) // 2]) for eye in eyes]]
        widths = abs(corners[..., 0] - corners[..., 1]).clip(1e-6)
        gaze = ((shapes[:, mesh.IRISES] - corners.mean(2)) / widths).mean(1)
        return np.stack([*openings(shapes), gaze.real, -gaze.imag], 1)

    if mesh.is_mesh(markup):
        return dict(zip(_OPENINGS + _GAZE, mesh.in_chunks(from_the_front)(points).T, strict=True))
    check_points(points)
    return dict(zip(_OPENINGS, openings(as_complex(points)), strict=True))
