"""Labelled images, one row for each labelled object."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Dataset:
    """Landmark labels and the images that they belong to.

    Attributes
    ----------
    images : list of n paths, arrays or Pillow images
        An image with several objects is listed once for each.
    points : (n, landmarks, 2) float32
        Zero-based (x, y); NaN where a point is unlabelled.
    boxes : (n, 4) float32, or None
        x0, y0, x1, y1; a row of NaN where an object has no box.
    name : str
        Recorded in the models that are trained on it.
    origins : list of n str, or None
        Where each row was read, such as "labels.csv:12", for error messages.
    tps_lines : list of n tuples of str, or None
        Each TPS specimen's other lines, such as "ID=7", "SCALE=0.01" and curves, to write back.
    """

    images: list[Any]
    points: np.ndarray
    boxes: np.ndarray | None = None
    name: str = ""
    origins: list[str] | None = None
    tps_lines: list[tuple[str, ...]] | None = None

    def __post_init__(self) -> None:
        images, points = list(self.images), np.asarray(self.points, np.float32)
        if points.ndim != 3 or points.shape[::2] != (len(images), 2):
            raise ValueError(
                f"{len(images)} images need points of shape (n, landmarks, 2), not {points.shape}"
            )
        boxes = None if self.boxes is None else np.asarray(self.boxes, np.float32)
        if boxes is not None and boxes.shape != (len(images), 4):
            raise ValueError(f"{len(images)} images need boxes of shape (n, 4), not {boxes.shape}")
        vars(self).update(images=images, points=points, boxes=boxes)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Any) -> "Dataset":
        """Select rows by a slice, a mask or indices."""
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        return Dataset(
            [self.images[row] for row in chosen],
            self.points[chosen],
            None if self.boxes is None else self.boxes[chosen],
            self.name,
            None if self.origins is None else [self.origins[row] for row in chosen],
            None if self.tps_lines is None else [self.tps_lines[row] for row in chosen],
        )

    def origin(self, row: int) -> str:
        """Name a row for an error message."""
        return f"row {row}" if self.origins is None else self.origins[row]

    def image_keys(self) -> list[Any]:
        """Return a value for each row that is equal for rows of the same image."""
        return [str(image) if isinstance(image, str | Path) else id(image) for image in self.images]

    def held_out(self, fraction: float, seed: int = 0) -> np.ndarray:
        """Return a mask of the rows of a random `fraction` of the images."""
        keys = self.image_keys()
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        ranks = np.random.default_rng(seed).permutation(len(numbers))
        return ranks[[numbers[key] for key in keys]] < round(fraction * len(numbers))

    def split(self, fraction: float, seed: int = 0) -> tuple["Dataset", "Dataset"]:
        """Return the rest and a random `fraction` of the images. No image is in both."""
        held = self.held_out(fraction, seed)
        return self[~held], self[held]
