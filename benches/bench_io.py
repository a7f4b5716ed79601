"""The input gates, annotation readers and evaluation."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from fastlm import Dataset, read_dataset, write_dataset
from fastlm.core.boxes import as_boxes
from fastlm.evaluation import compare
from fastlm.io.images import as_array
from fastlm.markup import FACE68


class Gates:
    def setup(self):
        self.image = np.zeros((480, 640, 3), np.uint8)
        self.boxes = np.tile(np.float32([10, 10, 90, 90]), (100_000, 1))
        self.box = self.boxes[:1]

    def time_image(self):
        as_array(self.image)

    def time_one_box(self):
        as_boxes(self.box)

    def time_many_boxes(self):
        as_boxes(self.boxes)


class Annotations:
    params = ("folder", "a.csv", "a.xml", "a.json", "a.tps")
    param_names = ("path",)

    def setup(self, name):
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, name)
        image = self.path.with_name("a.png")
        Image.new("L", (200, 200)).save(image)
        points = np.random.default_rng(0).uniform(0, 199, (200, 68, 2))
        write_dataset(Dataset([image] * len(points), points), self.path)

    def teardown(self, name):
        self.folder.cleanup()

    def time_read(self, name):
        read_dataset(self.path)


class Evaluation:
    def setup(self):
        self.points = np.random.default_rng(0).uniform(0, 199, (2, 1000, 68, 2))

    def time_report(self):
        str(compare(*self.points, FACE68))
