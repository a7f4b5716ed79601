"""MediaPipe's half of `benches.peers.mesh`. It runs in MediaPipe's environment, without fastlm.

`label TASK FACES.json OUT.npz` takes rows of a path and a box. `track TASK FRAMES.npy` prints the
seconds that a frame takes in video mode, and the number of frames with a face.
"""

import json
import sys
import time
from pathlib import Path

import mediapipe as mp
import numpy as np
from PIL import Image

_FLIP = np.diag([1, -1, -1])  # its y points up, and its z to the camera


def landmarker(task, **options):
    vision = mp.tasks.vision
    settings = vision.FaceLandmarkerOptions(mp.tasks.BaseOptions(task), **options)
    return vision.FaceLandmarker.create_from_options(settings)


def label(task, faces, out):
    """It takes no box, so it gets a square of twice the face's size. A miss is NaN."""
    rows = json.loads(Path(faces).read_text())
    model = landmarker(task, num_faces=3, output_facial_transformation_matrixes=True)
    points, rotations = np.full((len(rows), 478, 2), np.nan), np.full((len(rows), 3, 3), np.nan)
    for row, (path, box) in enumerate(rows):
        centre, size = np.reshape(box, (2, 2)).mean(0), round(max(box[2] - box[0], box[3] - box[1]))
        corner = centre.round() - size
        crop = Image.open(path).convert("RGB").crop((*corner, *corner + 2 * size))
        result = model.detect(mp.Image(mp.ImageFormat.SRGB, np.array(crop)))
        nearest = 0.35 * size  # a mesh that is further off is on another face
        for mesh, matrix in zip(
            result.face_landmarks, result.facial_transformation_matrixes, strict=True
        ):
            found = np.array([(each.x, each.y) for each in mesh]) * 2 * size - 0.5 + corner
            if (gap := np.linalg.norm((found.min(0) + found.max(0)) / 2 - centre)) < nearest:
                nearest, points[row], rotations[row] = gap, found, _FLIP @ matrix[:3, :3] @ _FLIP
    np.savez(out, points=points, rotations=rotations)


def track(task, frames):
    model = landmarker(task, running_mode=mp.tasks.vision.RunningMode.VIDEO)
    seconds, held = [], 0
    for index, frame in enumerate(np.load(frames)):
        image = mp.Image(mp.ImageFormat.SRGB, frame)
        start = time.perf_counter()
        held += bool(model.detect_for_video(image, 33 * index).face_landmarks)
        seconds.append(time.perf_counter() - start)
    print(np.mean(seconds[1:]), held)


if __name__ == "__main__":
    {"label": label, "track": track}[sys.argv[1]](*sys.argv[2:])
