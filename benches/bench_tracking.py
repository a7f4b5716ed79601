"""Tracking, aligned crops and head pose."""

import numpy as np
from skimage.data import astronaut

import fastlm


def frame_with(count):
    frame = np.full((480, 640, 3), 128, np.uint8)
    frame[100:320, : 200 * count] = np.tile(astronaut()[20:240, 125:325], (1, count, 1))
    return frame


class Tracking:
    params = ((0, 1, 3), ("face68", "face478"))
    param_names = ("faces", "model")

    def setup(self, count, name):
        self.frames = [np.roll(frame_with(count), step, 0) for step in range(10)]
        self.tracker = fastlm.Tracker(fastlm.load(name))
        self.time_ten_frames(count, name)

    def time_ten_frames(self, count, name):
        for frame in self.frames:
            self.tracker.update(frame)


class Results:
    params = (1, 10)
    param_names = ("zoom",)

    def setup(self, zoom):
        self.faces = fastlm.load().align(frame_with(1))
        self.faces.points *= zoom
        self.photo = frame_with(1).repeat(zoom, 0).repeat(zoom, 1)
        self.faces.crops(self.photo)

    def time_crops(self, zoom):
        self.faces.crops(self.photo)

    def time_pose(self, zoom):
        self.faces.pose()
