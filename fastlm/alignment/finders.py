"""How a model finds its objects: faces through the detector, or the whole image."""

import functools
from collections.abc import Sequence

import numpy as np

from fastlm.alignment.aligner import FOUND, Aligner
from fastlm.alignment.files import bundled_detector, bundled_model
from fastlm.core.geometry import as_points, bounding_boxes
from fastlm.faces.result import Faces
from fastlm.io.images import whole_box

Images = Sequence[np.ndarray]  # validated


class FaceFinder:
    """Finds faces with the bundled detector, whose candidates `face68` checks."""

    def __init__(self, aligner: Aligner) -> None:
        self._aligner = aligner

    def find(self, images: Images, min_size: float | None) -> Faces:
        """Find and align every object."""
        return self._adopt(images, bundled_detector().find(images, check_candidates, min_size))

    def find_new(
        self,
        frame: np.ndarray,
        min_size: float | None,
        known: list[np.ndarray],
        part: tuple[int, int],
    ) -> Faces | None:
        """Find objects besides the `known` complex shapes, in the i-th of n parts of the work.

        None stands for no object. From the n-th part on, there is nothing left to do.
        """
        if part[0] >= part[1]:
            return None
        boxes = bounding_boxes(as_points(np.array(known))) if known else None
        found = bundled_detector().find([frame], check_candidates, min_size, part=part, known=boxes)
        return self._adopt([frame], found) if len(found) else None

    def in_boxes(self, images: Images, index: np.ndarray, boxes: np.ndarray) -> Faces:
        """Align the objects in the caller's boxes."""
        return self._aligner.align(images, index, boxes)

    def default_boxes(self, images: Sequence[object], points: np.ndarray) -> np.ndarray:
        """See `Model.default_boxes`."""
        return self._aligner.boxes_around(points)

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


class WholeImageFinder:
    """Takes each image for one object. Its methods are those of `FaceFinder`."""

    def __init__(self, aligner: Aligner) -> None:
        self._aligner = aligner

    def find(self, images: Images, min_size: float | None) -> Faces:
        return self.in_boxes(images, np.arange(len(images)), _whole_boxes(images))

    def find_new(
        self,
        frame: np.ndarray,
        min_size: float | None,
        known: list[np.ndarray],
        part: tuple[int, int],
    ) -> Faces | None:
        return None if known else self.find([frame], min_size)

    def in_boxes(self, images: Images, index: np.ndarray, boxes: np.ndarray) -> Faces:
        wholes = abs(boxes - _whole_boxes(images)[index]).max(1) < 2  # such a box is no box
        return self._aligner.align(images, index, boxes, wholes=wholes)

    def default_boxes(self, images: Sequence[object], points: np.ndarray) -> np.ndarray:
        if self._aligner.tells_boxes_apart:  # it was trained on whole images
            return _whole_boxes(images)
        return self._aligner.boxes_around(points)


def _whole_boxes(images: Sequence[object]) -> np.ndarray:
    return np.array([whole_box(image) for image in images], np.float32).reshape(-1, 4)


Finder = FaceFinder | WholeImageFinder
