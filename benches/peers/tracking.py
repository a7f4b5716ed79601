"""The tracker's speed, hold and steadiness: python -m benches.peers.tracking [DATA].

DATA, or FASTLM_DATA, is a folder whose video/ holds clips with one face each.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

import fastlm
from benches.peers.timing import print_table, time_in_turns
from fastlm.io.video import Video, opencv
from tests.scenes import MIDDLE, crossing, follow, jitter, lag, noisy, scene, shapes_of, strays


def clip_rows(model, clips):
    for name, frames in clips.items():
        turns = []
        for _ in range(10):
            tracker, seconds, results = fastlm.Tracker(model), [], []
            for index, frame in enumerate(frames):
                frame = frame.copy()  # in the cache, as a frame that was just decoded is
                start = time.perf_counter()
                results.append(tracker.update(frame, index / 30))
                seconds.append(time.perf_counter() - start)
            turns.append(seconds)
        costs = 1000 * np.median(turns[1:], 0)
        held = sum(faces.ids.tolist() == [0] for faces in results)
        slowest = costs[1:].max()
        yield name, f"{held} of {len(frames)}", f"{costs.mean():.2f}", f"{slowest:.2f}"


def roll_row(model):
    angles = np.r_[0:60:2, 60:-61:-2]
    results = follow(fastlm.Tracker(model), (scene(MIDDLE, roll=angle) for angle in angles))
    held = sum(faces.ids.tolist() == [0] for faces in results)
    shapes = shapes_of(results)
    truth = (shapes[0] - MIDDLE) * np.exp(1j * np.radians(angles))[:, None] + MIDDLE
    drift = abs(shapes - truth).mean(1).max() / abs(shapes[0, 45] - shapes[0, 36])
    figure = f"{held} of {len(angles)} frames, within {drift:.1%} of the eye-corner distance"
    return "Held through a roll to 60° each way", figure


def absence_rows(model):
    here, gone, elsewhere = scene(150 + 150j), scene(), scene(480 + 330j, scale=0.7)
    drops, returns = [], []
    for phase in range(10):  # of the search
        results = follow(fastlm.Tracker(model), [here] * 5 + [gone] * (40 + phase))
        drops.append(sum(map(len, results[5:])))
        results = follow(fastlm.Tracker(model), [here] + [gone] * (9 + phase) + [elsewhere] * 20)
        returns.append(1 + sum(not faces for faces in results[-20:]))
    yield "Frames that still report a face after it leaves", f"at most {max(drops)}"
    yield "Frames to find it when it returns elsewhere", f"at most {max(returns)}"


def crossing_row(model):
    cases = [
        (speed, other, scale) for speed in (4, 8, 14) for other in (0, 5) for scale in (0.5, 0.8)
    ]
    kept = 0
    for case in cases:
        first, *_, last = follow(fastlm.Tracker(model), crossing(*case))
        before, after = (each.ids[each.boxes[:, 0].argsort()].tolist() for each in (first, last))
        kept += len(before) == 2 and before == after[::-1]
    return "A head that passes behind another keeps its id", f"{kept} of {len(cases)} runs"


def jitter_rows(model, stills):
    for name, still in stills.items():
        for sigma in (3, 10):
            tracker, tracked, aligned = fastlm.Tracker(model), [], []
            for frame in noisy(still, 120, sigma):
                tracked.append(tracker.update(frame))
                aligned.append(model.align(frame))
            spread, step = np.divide(*(jitter(shapes_of(each[30:])) for each in (tracked, aligned)))
            figure = f"{spread:.2f} about the mean, {step:.2f} frame to frame"
            yield f"Jitter over per-frame alignment's: {name}, noise {sigma}", figure


def lag_rows(model, clips):
    for reach in (3, 20, 150):
        path = MIDDLE + reach * np.sin(np.pi * np.arange(61) / 30)
        shapes = shapes_of(follow(fastlm.Tracker(model), map(scene, path)))
        delay = lag(shapes, shapes[0] - path[0] + path[:, None])
        yield f"Lag: a sway of {reach} px each way at 0.5 Hz", f"{delay:.2f} frames"
    for name, frames in clips.items():
        smooth, raw = (
            shapes_of(follow(fastlm.Tracker(model, smooth=choice), frames))
            for choice in (True, False)
        )
        yield f"Lag behind unfiltered points: {name}", f"{lag(smooth, raw):.2f} frames"
        yaw, eyes = strays(smooth, raw)
        yield f"Most yaw and eye ratio lost to the filter: {name}", f"{yaw:.1f}°, {eyes:.3f}"


def crop_rows(model):
    import dlib

    cv2 = opencv()
    cv2.setNumThreads(1)
    for scale in (1, 3, 10):
        photo = cv2.resize(scene(MIDDLE), None, fx=scale, fy=scale)
        faces = model.align(photo)
        matrix = faces.crops(photo).transforms[0]
        corners = [dlib.point(*point) for point in faces.points[0].round().astype(int).tolist()]
        shape = dlib.full_object_detection(dlib.rectangle(*map(int, faces.boxes[0])), corners)
        timings = time_in_turns(
            {
                "fastlm": lambda: faces.crops(photo),  # noqa: B023 - called in this turn
                "dlib": lambda: dlib.get_face_chip(photo, shape, 112),  # noqa: B023
                "OpenCV": lambda: cv2.warpAffine(photo, matrix, (112, 112)),  # noqa: B023
            },
            turns=30,
        )
        width = faces.boxes[0, 2] - faces.boxes[0, 0]
        yield f"{width:.0f} px", *(f"{each.median * 1e6:.0f}" for each in timings.values())


def main():
    fastlm.set_threads(1)
    folder = sys.argv[1] if len(sys.argv) > 1 else os.environ.get("FASTLM_DATA")
    if folder is None:
        sys.exit(__doc__)
    model, clips = fastlm.load(), {}
    for path in sorted(Path(folder, "video").glob("*.mkv")):
        with Video(path) as video:
            clips[path.stem] = [frame.image for frame in video]
    header = "Clip", "Frames held under one id", "Mean ms a frame", "Slowest ms after the first"
    print_table(header, clip_rows(model, clips))
    stills = {"astronaut": scene(MIDDLE)} | {name: clips[name][0] for name in list(clips)[:1]}
    rows = roll_row(model), *absence_rows(model), crossing_row(model), *jitter_rows(model, stills)
    print_table(("Tracking", "Result"), (*rows, *lag_rows(model, clips)))
    header = "112x112 crop of a face of", "fastlm µs", "dlib µs", "cv2.warpAffine µs (aliases)"
    print_table(header, crop_rows(model))


if __name__ == "__main__":
    main()
