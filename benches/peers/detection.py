"""Faces found, and the time from a photo to landmarks on one thread, beside YuNet and dlib."""

import argparse
import csv
from collections import defaultdict
from functools import partial
from importlib.resources import files
from itertools import islice

import cv2
import numpy as np
from PIL import Image, ImageDraw
from threadpoolctl import threadpool_limits

import fastlm
from benches.bench_detection import faceless_photo, photo
from benches.peers.faces import data_folder
from benches.peers.timing import print_table, time_in_turns
from fastlm.core.geometry import bounding_boxes, box_overlaps
from fastlm.detection.detector import default_min_size
from fastlm.io.images import as_rgb8
from fastlm.io.video import Video
from tests.scenes import FACELESS, MIDDLE, follow, scene

MODELS = "face68", "face478"
# Intersections over unions, which are low because each detector draws its boxes in its own way.
FOUND, FOUND_300W, STRAY = 0.3, 0.4, 0.15
FITTED = 0.1  # the most mean error, in outer-eye-corner distances
YUNET_FACE, HOG_FACE = 12, 80  # the width in pixels from which each peer finds faces
FAIRFACE_BOX = np.array([[50, 55, 142, 150]])
CORNERS = "x0", "y0", "x1", "y1"


def resized(image, scale):
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=method)


class YuNet:
    """OpenCV's detector alone, on a scaled copy of the photo."""

    def __init__(self, scale):
        path = data_folder() / "yunet" / "yunet_n_dynamic.onnx"
        self.scale, self.network = scale, cv2.FaceDetectorYN.create(str(path), "", (32, 32), 0.8)

    def prepared(self, image):
        """Return a call that only detects."""
        bgr = cv2.cvtColor(resized(image, self.scale), cv2.COLOR_RGB2BGR)
        self.network.setInputSize(bgr.shape[1::-1])
        return partial(self.network.detect, bgr)

    def __call__(self, image):
        found = self.prepared(image)()[1]
        found = np.empty((0, 4)) if found is None else found / self.scale
        return np.c_[found[:, :2], found[:, :2] + found[:, 2:4]]


def read_rows(*path):
    with open(data_folder().joinpath(*path), newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def by_image(*path):
    photos = defaultdict(list)
    for row in read_rows(*path):
        photos[row["image"]].append(row)
    return photos


def boxes_in(rows):
    return np.array([[row[name] for name in CORNERS] for row in rows], float).reshape(-1, 4)


def are_found(boxes, labels, least=FOUND):
    return box_overlaps(boxes, labels).max(0, initial=0) > least


def n_strays(boxes, labels):
    return (box_overlaps(boxes, labels).max(1, initial=0) < STRAY).sum()


def masked(image, points):
    """Draw a black mask along the jaw, and over the bridge of the nose."""
    picture = Image.fromarray(image)
    ImageDraw.Draw(picture).polygon(points[[*range(1, 16), 28]].ravel().tolist(), "black")
    return np.asarray(picture)


# Each data set yields, for a detector, the name of a figure and values that count in its mean.


def wider(detect, limit):
    for name, rows in islice(by_image("wider", "faces.csv").items(), limit):
        boxes, labels = detect(as_rgb8(data_folder() / "wider" / name)), boxes_in(rows)
        wanted = (labels[:, 2] - labels[:, 0] >= 24) & [row["invalid"] == "0" for row in rows]
        yield "WIDER, from 24 px: found, %", 100 * are_found(boxes, labels[wanted])
        yield "WIDER: false alarms a photo", [n_strays(boxes, labels)]


def aflw2000(detect, limit):
    data = fastlm.read_dataset(data_folder() / "aflw2000" / "test.csv")
    yaws = np.array([row["abs_yaw"] for row in read_rows("aflw2000", "test_poses.csv")], float)
    for row in np.flatnonzero(yaws > 60)[:limit]:
        found = are_found(detect(as_rgb8(data.images[row])), bounding_boxes(data.points[[row]]))
        yield "AFLW2000 beyond 60°: found, %", 100 * found


def ibug(detect, limit):
    folder = data_folder() / "300w" / "test"
    data, others = fastlm.read_dataset(folder), by_image("300w", "test_every_face_yunet.csv")
    for path, points in islice(zip(data.images, data.points, strict=True), limit):
        image, label = as_rgb8(path), bounding_boxes(points[None])
        boxes, name = detect(image), f"{path.parent.name}/{path.name}"
        yield "300-W: found, %", 100 * are_found(boxes, label, FOUND_300W)
        yield "300-W: false alarms a photo", [n_strays(boxes, np.r_[label, boxes_in(others[name])])]
        found = are_found(detect(masked(image, points)), label, FOUND_300W)
        yield "300-W under a black mask: found, %", 100 * found
        for degrees in 90, 180, 270:
            points = np.c_[points[:, 1], image.shape[1] - 1 - points[:, 0]]
            image, turned = np.ascontiguousarray(np.rot90(image)), f"300-W turned by {degrees}°"
            found = are_found(detect(image), bounding_boxes(points[None]), FOUND_300W)
            yield f"{turned}: found, %", 100 * found
            if isinstance(detect, Ours):
                misses = np.linalg.norm(detect.last.to_markup("ibug68").points - points, axis=2)
                fitted = (misses.mean(1) < FITTED * np.linalg.norm(points[45] - points[36])).any()
                yield f"{turned}: found and fitted, %", 100 * (found & fitted)


def fairface(detect, limit):
    groups = defaultdict(list)
    for row in read_rows("fairface", "val.csv")[:limit]:
        crop = as_rgb8(data_folder() / "fairface" / row["image"])
        crop = np.pad(resized(crop, 128 / len(crop)), ((32, 32), (32, 32), (0, 0)), "edge")
        found = are_found(detect(crop), FAIRFACE_BOX)[0]
        for kind in "race", "gender", "age":
            groups[f"FairFace, {kind} {row[kind]}: found, %"].append(100 * found)
    yield from sorted(groups.items())


def faceless(detect, limit):
    pictures = (as_rgb8(str(files("skimage.data") / name)) for name in FACELESS[:limit])
    yield "scikit-image's faceless pictures: faces in all", [sum(map(len, map(detect, pictures)))]


def classroom(detect, limit):
    if isinstance(detect, Ours):
        tracker = fastlm.Tracker(detect.model, min_size=16)
        with Video(data_folder() / "video" / "classroom.gif") as video:
            counts = np.array([len(tracker.update(*frame)) for frame in islice(video, limit)])
        yield "classroom.gif, `min_size=16`: faces tracked, of 180", [counts.clip(0, 4).sum()]
        yield "classroom.gif: faces beyond its four a frame", [(counts - 4).clip(0).sum()]


SETS = {each.__name__: each for each in (wider, aflw2000, ibug, fairface, faceless, classroom)}


class Ours:
    """A model with its default settings, which keeps its last result."""

    def __init__(self, name):
        self.model = fastlm.load(name)

    def __call__(self, image):
        self.last = self.model.align(image)
        return self.last.boxes


def accuracy_rows(detectors, sets, limit):
    for name in sets:
        figures = defaultdict(lambda: [[] for _ in detectors])
        for column, detect in enumerate(detectors):
            for figure, values in SETS[name](detect, limit):
                figures[figure][column].extend(values)
        for figure, columns in figures.items():
            style = ".1f" if figure.endswith("%") else ".3g"
            cells = (format(np.mean(values), style) if values else "" for values in columns)
            yield figure, len(columns[0]) if len(columns[0]) > 1 else "", *cells


def print_accuracy(options):
    detectors = {name: Ours(name) for name in MODELS}
    if not options.no_peers:
        detectors |= {"YuNet": YuNet(1), "YuNet, half size": YuNet(0.5)}
    rows = accuracy_rows(detectors.values(), options.sets, options.limit)
    print_table(["Figure", "Cases", *detectors], rows)


def speed_row(name, images, turns, hog=None):
    """The peers get a copy in which fastlm's smallest face is theirs. Making it is not timed."""
    totals, scaled, whole = defaultdict(float), YuNet(1), YuNet(1)
    for image in images:
        smallest = default_min_size(*image.shape[:2])
        scaled.scale = YUNET_FACE / smallest
        calls = {model: partial(fastlm.load(model).align, image) for model in MODELS}
        calls |= {"scaled": scaled.prepared(image), "whole": whole.prepared(image)}
        if hog:
            calls["hog"] = partial(hog, resized(image, HOG_FACE / smallest))
        for key, timing in time_in_turns(calls, turns).items():
            totals[key] += 1000 * timing.best / len(images)
    ours = [totals.pop(model) for model in MODELS]
    peers = [f"{t:.1f} ({t / ours[0]:.1f}x, {t / ours[1]:.1f}x)" for t in totals.values()]
    return name, *(f"{each:.2f}" for each in ours), *peers, *[""] * (not hog)


def speed_rows(limit):
    import dlib

    hog = dlib.get_frontal_face_detector()
    names = islice(by_image("wider", "faces.csv"), limit)
    yield speed_row("WIDER", [as_rgb8(data_folder() / "wider" / name) for name in names], 2)
    for size, turns in ((640, 480), 20), ((4000, 3000), 3):
        for kind, make in ("one face", photo), ("no face", faceless_photo):
            name = "{}x{}, {}".format(*size, kind)
            yield speed_row(name, [make(*size)], min(turns, limit or turns), hog)


def tracking_row(name, frames):
    models = map(fastlm.load, MODELS)
    calls = {model: partial(follow, fastlm.Tracker(model), frames) for model in models}
    return name, *(f"{1000 * t.median / len(frames):.3f}" for t in time_in_turns(calls).values())


def print_speed(options):
    peers = "YuNet, same sizes", "YuNet, whole photo", "dlib's HOG, same sizes"
    print_table(["ms a photo", *MODELS, *peers], speed_rows(options.limit))
    scenes = {"One face": scene(MIDDLE), "No face": scene()}
    rows = (tracking_row(name, [frame] * (options.limit or 100)) for name, frame in scenes.items())
    print_table(["Tracking at 640x480, ms a frame", *MODELS], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="FASTLM_DATA holds the data sets.")
    commands = parser.add_subparsers(required=True)
    accuracy = commands.add_parser("accuracy", help="count the faces found")
    accuracy.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    accuracy.add_argument("--no-peers", action="store_true", help="leave out YuNet")
    speed = commands.add_parser("speed", help="time photos and tracking")
    for command, run in (accuracy, print_accuracy), (speed, print_speed):
        command.add_argument("--limit", type=int, help="take only this many photos of each set")
        command.set_defaults(run=run)
    options = parser.parse_args()
    fastlm.set_threads(1)
    cv2.setNumThreads(1)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    with threadpool_limits(1):
        options.run(options)


if __name__ == "__main__":
    main()
