"""Label face crops with MediaPipe's landmarker: `python teacher.py TASK PHOTOS OUT`.

It runs in an environment of its own, with `mediapipe==0.10.14`, and so imports nothing of ours.
Each photo is labelled as it is and mirrored. OUT gets one file for every 1,000 photos, and a
second run makes only those that are missing.
"""

import sys
from pathlib import Path

import mediapipe as mp
import numpy as np
from PIL import Image

EDGE = 32  # pixels repeated around a tight crop, without which the teacher's detector fails
_SHARD = 1000


def label(landmarker, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the (478, 3) points in pixels, and the 52 scores."""
    padded = np.ascontiguousarray(np.pad(pixels, ((EDGE, EDGE), (EDGE, EDGE), (0, 0)), "edge"))
    result = landmarker.detect(mp.Image(mp.ImageFormat.SRGB, padded))
    if not result.face_landmarks:
        return None
    height, width = padded.shape[:2]
    points = np.array([(p.x, p.y, p.z) for p in result.face_landmarks[0]]) * (width, height, width)
    points[:, :2] -= EDGE + 0.5  # MediaPipe's 0 is a pixel's edge, and ours its centre
    return points, np.array([each.score for each in result.face_blendshapes[0]])


def main(task: str, photos: str, out: str) -> None:
    vision = mp.tasks.vision
    options = vision.FaceLandmarkerOptions(mp.tasks.BaseOptions(task), output_face_blendshapes=True)
    landmarker = vision.FaceLandmarker.create_from_options(options)
    paths = sorted(Path(photos).glob("*.jpg"))
    Path(out).mkdir(parents=True, exist_ok=True)
    for first in range(0, len(paths), _SHARD):
        if (target := Path(out, f"{first:06}.npz")).exists():
            continue
        shard = paths[first : first + _SHARD]
        points = np.full((len(shard), 2, 478, 3), np.nan, np.float32)
        scores = np.full((len(shard), 2, 52), np.nan, np.float32)
        for row, path in enumerate(shard):
            pixels = np.asarray(Image.open(path).convert("RGB"))
            for side, view in enumerate((pixels, pixels[:, ::-1])):
                if (found := label(landmarker, view)) is None:
                    break
                points[row, side], scores[row, side] = found
        with open(unfinished := target.with_suffix(".part"), "wb") as file:
            np.savez(file, names=[path.name for path in shard], points=points, scores=scores)
        unfinished.replace(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
