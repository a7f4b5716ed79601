"""Photo to landmarks on one thread, beside dlib's HOG detector and YuNet, which only find boxes."""

import argparse
import os
from functools import partial
from pathlib import Path

import cv2
import dlib
import numpy as np
from recipes.old_detector.training import all_boxes
from threadpoolctl import threadpool_limits

import fastlm
from benches.bench_detection import photo
from benches.peers.timing import print_table, time_in_turns
from fastlm.core.geometry import box_overlaps
from fastlm.detection.yunet import YuNet
from fastlm.evaluation import compare
from fastlm.io.images import as_rgb8

FOUND, STRAY = 0.4, 0.2  # intersections over unions; each detector draws its boxes in its own way


def speed_row(model, hog, yunet, size, turns):
    image = photo(*size)
    calls = {"fastlm": model.align, "dlib": hog, "YuNet": yunet}
    timings = time_in_turns({name: partial(call, image) for name, call in calls.items()}, turns)
    ours, *peers = (timing.best * 1e3 for timing in timings.values())
    cells = [cell for theirs in peers for cell in (f"{theirs:.1f}", f"{theirs / ours:.1f}x")]
    return "{}x{}".format(*size), f"{ours:.2f}", *cells


def recall_row(name, detect, images, faces):
    """`faces` holds each photo's labelled box, then the boxes of all its faces."""
    n_found = n_stray = 0
    for image, boxes in zip(images, faces, strict=True):
        overlaps = box_overlaps(np.reshape(detect(image), (-1, 4)), boxes)
        n_found += (overlaps[:, 0] >= FOUND).any()
        n_stray += (overlaps.max(1) < STRAY).sum()
    count = len(images)
    return name, f"{n_found / count:.1%} ({n_found})", f"{n_stray / count:.3f} ({n_stray})"


def error_row(model, data, images, faces):
    """Compare the found faces' landmarks with those from the same faces' official boxes."""
    found = model.align_batch(images)
    overlaps = box_overlaps(np.array([boxes[0] for boxes in faces]), found.boxes)
    overlaps *= found.image_index == np.arange(len(images))[:, None]
    rows = overlaps.max(1) >= FOUND
    given = model.align_batch(images, data.boxes[:, None])
    both = found.points[overlaps.argmax(1)], given.points
    return [f"{compare(each[rows], data.points[rows], model.markup).mean:.2f}" for each in both]


def print_accuracy(model, hog, yunet, folder):
    data = fastlm.read_dataset(folder / "test", folder / "test_boxes_official.csv")
    faces = all_boxes(data, folder / "test", folder / "test_every_face_yunet.csv")
    images = [as_rgb8(image) for image in data.images]
    detectors = {
        "fastlm": lambda image: model.align(image).boxes,
        "dlib's HOG": lambda image: [
            (box.left(), box.top(), box.right(), box.bottom()) for box in hog(image)
        ],
        "YuNet": yunet,
    }
    print_table(
        ["Detector", "Labelled faces found", "False alarms a photo"],
        (recall_row(*pair, images, faces) for pair in detectors.items()),
    )
    header = ["Error when found, % of outer eye corners", "From the official boxes"]
    print_table(header, [error_row(model, data, images, faces)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=os.environ.get("FASTLM_DATA"))
    parser.add_argument("--accuracy", action="store_true", help="count faces found on 300-W")
    options = parser.parse_args()
    if options.data is None:
        parser.error("give the folder that holds yunet/ and 300w/, or set FASTLM_DATA")
    fastlm.set_threads(1)
    cv2.setNumThreads(1)
    yunet = YuNet(options.data / "yunet" / "yunet_n_dynamic.onnx")
    finders = fastlm.load(), dlib.get_frontal_face_detector(), yunet
    with threadpool_limits(1):
        if options.accuracy:
            print_accuracy(*finders, options.data / "300w")
            return
        print_table(
            ["Photo", "fastlm to landmarks, ms", "dlib's HOG, ms", "Ratio", "YuNet, ms", "Ratio"],
            (speed_row(*finders, *case) for case in (((640, 480), 30), ((4000, 3000), 3))),
        )


if __name__ == "__main__":
    main()
