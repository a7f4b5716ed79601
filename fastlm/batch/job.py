"""What is done to each photo. Photos go one by one, so that no result depends on its chunk."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from fastlm.faces import Faces
from fastlm.io.images import Reduced, image_size, read_image, read_reduced, write_image
from fastlm.io.mirror import Mirror
from fastlm.io.output import describe
from fastlm.io.results import Result
from fastlm.model import Model

OVERLAY_ENDING = re.compile(r"\.landmarks\.jpg$")
CROP_ENDING = re.compile(r"\.face\d+\.png$")
DETAIL = 96  # Decoding shrinks no face below this many pixels, where the error starts to grow.

Task = tuple[str, np.ndarray | None]  # a photo, and its boxes unless they are to be found


@dataclass(frozen=True)
class Job:
    """The model and the options, which every worker needs once."""

    model: Model
    detector: Callable[[np.ndarray], Any] | None = None
    min_size: float | None = None
    overlays: Mirror | None = None
    crops: Mirror | None = None

    def __call__(self, tasks: list[Task]) -> list[Result]:
        return [self._attempt(*task) for task in tasks]

    def _attempt(self, path: str, boxes: np.ndarray | None) -> Result:
        """A photo's own fault becomes its result. Any other, such as a full disk, is raised."""
        markup = self.model.markup
        try:
            if boxes is not None and not len(boxes):
                image_size(path)
                return Result.from_bytes(path, b"", markup)
            photo = self._decode(path, boxes)
            colour = read_image(path) if self.overlays or self.crops else photo.pixels
        except (OSError, ValueError) as error:
            return self._failure(path, error)
        try:
            faces = self._align(photo, boxes)
            self._write_pictures(path, colour, faces)
        except ValueError as error:
            return self._failure(path, error)
        return Result.of(path, faces)

    def _failure(self, path: str, error: Exception) -> Result:
        cause = describe(error).removeprefix(path).lstrip(": ").removeprefix("is ")
        return Result.from_bytes(path, b"", self.model.markup, cause or type(error).__name__)

    def _decode(self, path: str, boxes: np.ndarray | None) -> Reduced:
        if self.detector is not None or not self.model.finds_faces:
            return read_reduced(path)  # What the shortcuts cost is known only for our own faces.
        smallest = self.min_size if boxes is None else (boxes[:, 2:] - boxes[:, :2]).min()
        return read_reduced(path, lambda longer, shorter: (smallest or 0) / DETAIL)

    def _align(self, photo: Reduced, boxes: np.ndarray | None) -> Faces:
        pixels, step, origin = photo
        if step == 1:
            return self.model.align(pixels, boxes, detector=self.detector, min_size=self.min_size)
        corners = np.array(origin * 2, np.float32)
        if boxes is None:
            faces = self.model.align(pixels, min_size=self.min_size and self.min_size / step)
        else:
            faces = self.model.align(pixels, (boxes - corners) / step)
        faces.points = faces.points * step + corners[:2]
        faces.boxes = faces.boxes * step + corners if boxes is None else boxes
        return faces

    def _write_pictures(self, path: str, pixels: np.ndarray, faces: Faces) -> None:
        pictures = {}
        if self.overlays and len(faces):
            pictures[f"{self.overlays.stem(path)}.landmarks.jpg"] = faces.draw(pixels)
        if self.crops:
            for face, crop in enumerate(faces.crops(pixels).images):
                pictures[f"{self.crops.stem(path)}.face{face}.png"] = Image.fromarray(crop)
        for name, picture in pictures.items():
            os.makedirs(os.path.dirname(name), exist_ok=True)
            write_image(picture, name)
