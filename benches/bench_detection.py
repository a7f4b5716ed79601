"""Finding faces, from pixels to landmarks, and hiding them."""

import numpy as np
from PIL import Image
from skimage.data import astronaut, coffee

import fastlm


def faceless_photo(width, height):
    return np.array(Image.fromarray(coffee()).resize((width, height), Image.BICUBIC))


def photo(width, height):
    """Return a busy RGB photo with one face, a fifth of its height."""
    pixels = faceless_photo(width, height)
    pixels[:, :height] = Image.fromarray(astronaut()).resize((height, height), Image.BICUBIC)
    return pixels


class Photo:
    params = (((640, 480), (1920, 1080), (4000, 3000)),)
    param_names = ("size",)

    def setup(self, size):
        self.model, self.photo, self.faceless = fastlm.load(), photo(*size), faceless_photo(*size)
        self.faces = self.model.align(self.photo)

    def time_to_landmarks(self, size):
        self.model.align(self.photo)

    def peakmem_to_landmarks(self, size):
        self.model.align(self.photo)

    def time_no_face(self, size):
        self.model.align(self.faceless)

    def time_blur(self, size):
        self.faces.blur(self.photo)


class Frames:
    def setup(self):
        self.model, self.frames = fastlm.load(), [photo(640, 480)] * 32
        self.model.align_batch(self.frames)

    def time_batch_of_32(self):
        self.model.align_batch(self.frames)
