"""Train fastlm and dlib with their default settings on the same splits, boxes and cores.

Takes about ten minutes, nearly all of it dlib's. Name data sets as arguments to run only those.
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import fastlm
from benches.peers.faces import data_folder, rectangles
from benches.peers.timing import print_table
from fastlm.evaluation import compare
from fastlm.io.images import as_rgb8


def splits(folder):
    """Yield each data set's name, training file and test set."""
    for name, suffix in ("lfw7", "xml"), ("helen29", "csv"):
        train, test = (data_folder() / name / f"{part}.{suffix}" for part in ("train", "test"))
        yield name, train, fastlm.read_dataset(test)
    wings = fastlm.read_dataset(data_folder() / "flywings/wings.tps")
    train, test = wings.split(0.25)
    fastlm.write_dataset(train, folder / "wings.csv")
    yield "flywings", folder / "wings.csv", test


def with_boxes(data, model):
    """Where the data has no boxes, both get those that `fastlm evaluate` would use."""
    if data.boxes is not None:
        return data
    return replace(data, boxes=model.default_boxes(data.images, data.points))


def train_dlib(data):
    import dlib

    shapes = [
        [dlib.full_object_detection(box, [dlib.point(*xy) for xy in points.tolist()])]
        for box, points in zip(rectangles(data.boxes), data.points.round().astype(int), strict=True)
    ]
    options = dlib.shape_predictor_training_options()
    options.num_threads = os.cpu_count()
    return dlib.train_shape_predictor([np.array(as_rgb8(i)) for i in data.images], shapes, options)


def compare_on(name, train_file, test, folder):
    path = folder / f"{name}.flm"
    start = time.perf_counter()
    command = [sys.executable, "-m", "fastlm", "train", train_file, "-o", path]
    subprocess.run(command, check=True, capture_output=True)
    own_time, model = time.perf_counter() - start, fastlm.load(path)
    train, test = with_boxes(fastlm.read_dataset(train_file), model), with_boxes(test, model)
    start = time.perf_counter()
    predictor = train_dlib(train)
    peer_time = time.perf_counter() - start
    points = [
        [(part.x, part.y) for part in predictor(np.array(as_rgb8(image)), box).parts()]
        for image, box in zip(test.images, rectangles(test.boxes), strict=True)
    ]
    own, peer = fastlm.evaluate(model, test), compare(np.array(points), test.points, model.markup)
    errors = own.normaliser, f"{own.mean:.2f}", f"{peer.mean:.2f}"
    return name, f"{len(train)} + {len(test)}", *errors, f"{own_time:.1f}", f"{peer_time:.1f}"


def main():
    header = "Data", "Images", "Normaliser", "Error", "dlib's error", "Seconds", "dlib's seconds"
    with tempfile.TemporaryDirectory() as name:
        chosen = [each for each in splits(Path(name)) if each[0] in (sys.argv[1:] or each)]
        print_table(header, (compare_on(*each, Path(name)) for each in chosen))


if __name__ == "__main__":
    main()
