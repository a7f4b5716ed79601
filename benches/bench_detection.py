"""Finding faces, from pixels to landmarks."""

import numpy as np
from PIL import Image
from skimage.data import astronaut

import fastlm
from fastlm.alignment.files import bundled_detector
from fastlm.alignment.finders import check_candidates


def photo(width, height):
    """Return a busy RGB photo with one face, a fifth of its height."""
    square = np.asarray(Image.fromarray(astronaut()).resize((height, height), Image.BICUBIC))
    rest = square[::-1, ::-1][:, : width - height]
    return np.concatenate([square, rest], 1)


class Photo:
    params = (((640, 480), (1920, 1080), (4000, 3000)),)
    param_names = ("size",)

    def setup(self, size):
        self.model, self.photo = fastlm.load(), photo(*size)
        self.model.align(self.photo)

    def time_to_landmarks(self, size):
        self.model.align(self.photo)

    def peakmem_to_landmarks(self, size):
        self.model.align(self.photo)


class Frames:
    def setup(self):
        self.model, self.frames = fastlm.load(), [photo(640, 480)] * 32
        self.known = self.model.align_batch(self.frames).boxes[:1]

    def time_batch_of_32(self):
        self.model.align_batch(self.frames)

    def time_search_in_eight_parts(self):
        for part in range(8):
            bundled_detector().find(
                self.frames[:1], check_candidates, part=(part, 8), known=self.known
            )
