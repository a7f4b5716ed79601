"""How a model finds its objects: faces through the detector, or the whole image."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from fastlm.alignment.aligner import FOUND, Aligner
from fastlm.alignment.files import bundled_detector, bundled_model
from fastlm.core.geometry import as_points, bounding_boxes
from fastlm.faces.result import Faces
from fastlm.io.images import whole_box

Images = Sequence[np.ndarray]  # validated
Shapes = list[np.ndarray]  # complex
Part = tuple[int, int]  # the i-th of n; from the n-th on, nothing is left to do


class Finder(ABC):
    """Finds a model's objects, and has its aligner fit them."""

    def __init__(self, aligner: Aligner) -> None:
        self._aligner = aligner

    @abstractmethod
    def find(self, images: Images, min_size: float | None) -> Faces:
        """Find and align every object."""

    @abstractmethod
    def find_new(
        self, frame: np.ndarray, min_size: float | None, known: Shapes, part: Part
    ) -> Faces | None:
        """Find objects besides the known ones, doing one part of the work. None means none."""

    def in_boxes(self, images: Images, index: np.ndarray, boxes: np.ndarray) -> Faces:
        """Align the objects in the caller's boxes."""
        return self._aligner.align(images, index, boxes)

    def default_boxes(self, images: Sequence[object], points: np.ndarray) -> np.ndarray:
        """See `Model.default_boxes`."""
        return self._aligner.boxes_around(points)


class FaceFinder(Finder):
    """Finds faces with the bundled detector, whose candidates `face68` checks."""

    def find(self, images: Images, min_size: float | None) -> Faces:
        return self._adopt(images, bundled_detector().find(images, check_candidates, min_size))

    def find_new(
        self, frame: np.ndarray, min_size: float | None, known: Shapes, part: Part
    ) -> Faces | None:
        if part[0] >= part[1]:
            return None
        boxes = bounding_boxes(as_points(np.array(known))) if known else None
        found = bundled_detector().find([frame], check_candidates, min_size, part=part, known=boxes)
        return self._adopt([frame], found) if len(found) else None

    def _adopt(self, images: Images, found: Faces) -> Faces:
        if self._is_checker:
            return found
        return self._aligner.align(images, found.image_index, found.boxes, FOUND)

    @functools.cached_property
    def _is_checker(self) -> bool:
        """Whether the fits that checked the candidates are already this model's own."""
        own, checker = self._aligner, bundled_model("face68").aligner
        if own is checker or own.markup != checker.markup:
            return own is checker
        ours, theirs = own.arrays(), checker.arrays()
        return ours.keys() == theirs.keys() and all(
            np.array_equal(ours[k], theirs[k]) for k in ours
        )


def check_candidates(images: Images, index: np.ndarray, boxes: np.ndarray) -> Faces:
    """Fit `face68` once to each of the detector's float32 candidate boxes."""
    return bundled_model("face68").aligner.align(images, index, boxes, FOUND, retry=False)


class WholeImageFinder(Finder):
    """Takes each image for one object."""

    def find(self, images: Images, min_size: float | None) -> Faces:
        return self.in_boxes(images, np.arange(len(images)), _whole_boxes(images))

    def find_new(
        self, frame: np.ndarray, min_size: float | None, known: Shapes, part: Part
    ) -> Faces | None:
        return None if known else self.find([frame], min_size)

    def in_boxes(self, images: Images, index: np.ndarray, boxes: np.ndarray) -> Faces:
        wholes = abs(boxes - _whole_boxes(images)[index]).max(1) < 2  # such a box is no box
        return self._aligner.align(images, index, boxes, wholes=wholes)

    def default_boxes(self, images: Sequence[object], points: np.ndarray) -> np.ndarray:
        if self._aligner.tells_boxes_apart:  # it was trained on whole images
            return _whole_boxes(images)
        return super().default_boxes(images, points)


def _whole_boxes(images: Sequence[object]) -> np.ndarray:
    return np.array([whole_box(image) for image in images], np.float32).reshape(-1, 4)
