"""The bundled face detector."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fastlm.core.geometry import bounding_boxes
from fastlm.core.nesting import nest_list, unnest_list
from fastlm.core.sources import Sources, converted_row, direct_row
from fastlm.detection.pyramid import checked_min_size, default_min_size, plan_tiles
from fastlm.faces.result import Faces
from fastlm.kernels.image.channels import DESCRIPTOR_SIZE
from fastlm.kernels.image.shrink import MAX_WIDTH
from fastlm.kernels.network.detection import (
    CENTRE_X,
    LOGIT,
    POSE_X,
    POSE_Y,
    SCAN_SIDE,
    TILE_FACES,
    VERIFY_GRID,
    keep_distinct,
    scan_tiles,
)
from fastlm.kernels.network.layers import BLOCK
from fastlm.network.layers import Layer, LayerTable

Check = Callable[[Sequence[np.ndarray], np.ndarray, np.ndarray], Faces]

# The least logits that pass the scanner, and the verifier's first and second look.
FLOORS = np.array([-2.0, -3.0, 0.0])
# A candidate is a face if its last logit + SCORE_WEIGHT * its fit's score reaches ACCEPTED.
SCORE_WEIGHT, ACCEPTED = 4.5, 4.5
SETTLED = 0.95  # a fit that scores less is tried again from its own box
SAME_FACE = 0.55  # the share of the smaller box that two boxes on one face have in common
_DETAIL = 36  # a converted image keeps at least this many pixels to the smallest face
_TILES_AT_ONCE = 1024
_MISFIT = "the detector's layers don't fit each other"
_CORNERS = np.array([-0.5, -0.5, 0.5, 0.5], np.float32)
_NO_BOXES = np.empty((0, 4), np.float32)


class Detector:
    """Finds faces with two networks over gradient descriptors, then by fitting landmarks.

    Parameters
    ----------
    scanner : layers
        Sees every window. Its first layer reads one descriptor, and its second 3x3 of those.
    verifier : layers
        Sees the scanner's peaks twice, each time in the window as it was last corrected.
        Its first layer also reads one descriptor.
    """

    def __init__(self, scanner: Sequence[Layer], verifier: Sequence[Layer]) -> None:
        _check_sizes(scanner, SCAN_SIDE)
        _check_sizes(verifier, VERIFY_GRID[1])
        if scanner[0].sizes[2] != BLOCK or any(len(layer.biases) > 1 for layer in scanner):
            raise ValueError(_MISFIT)
        self.scanner, self.verifier = tuple(scanner), tuple(verifier)
        verifying = _repeated(verifier[0], VERIFY_GRID[1] ** 2), *verifier[1:]
        table, n_values = LayerTable(), 0
        for chain in scanner[:1], scanner[1:], verifying:
            in_at, out_at = 0, chain[0].sizes[0] * chain[0].sizes[1]
            for layer in chain:
                in_at, out_at = out_at, table.add(layer, in_at, out_at)
            n_values = max(n_values, out_at)
        layers, weights, floats = table.finish()
        self._network = layers, len(scanner), weights, floats, n_values

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            **nest_list("scanner", [layer.arrays() for layer in self.scanner]),
            **nest_list("verifier", [layer.arrays() for layer in self.verifier]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Detector":
        scanner, verifier = (
            [Layer.from_arrays(layer) for layer in unnest_list(name, arrays)]
            for name in ("scanner", "verifier")
        )
        return cls(scanner, verifier)

    def find(
        self,
        images: Sequence[np.ndarray],
        check: Check,
        min_size: float | None = None,
        *,
        part: tuple[int, int] = (0, 1),
        known: np.ndarray | None = None,
    ) -> Faces:
        """Return the faces in validated images: by image, then the largest first.

        Parameters
        ----------
        images : arrays
        check : callable
            `check(images, image_index, boxes)` fits landmarks to float32 boxes and scores them.
        min_size : float, optional
            In pixels. By default it depends on each image's size.
        part : (i, n)
            Do only the i-th of n about equal shares of the search.
        known : (k, 4) boxes, optional
            Candidates that lie on these are dropped.
        """
        known = _NO_BOXES if known is None else np.array(known, np.float32).reshape(-1, 4)
        index, boxes, logits = self.propose(images, min_size, part, known)
        faces = check(images, index, boxes)
        if not len(faces):
            return faces
        faces.boxes = bounding_boxes(faces.points)
        rows = np.flatnonzero((faces.scores < SETTLED) & (logits + SCORE_WEIGHT >= ACCEPTED))
        if len(rows):
            again = check(images, index[rows], faces.boxes[rows])
            again.boxes = bounding_boxes(again.points)
            better = again.scores > faces.scores[rows]
            for name in ("points", "boxes", "scores", "confidence"):
                getattr(faces, name)[rows[better]] = getattr(again, name)[better]
        merits = logits + SCORE_WEIGHT * faces.scores
        rows = _distinct(faces.boxes, index, merits, known)
        rows = rows[merits[rows] >= ACCEPTED]
        areas = (faces.boxes[rows, 2:] - faces.boxes[rows, :2]).prod(1)
        return faces[rows[np.lexsort((-areas, index[rows]))]]

    def propose(
        self,
        images: Sequence[np.ndarray],
        min_size: float | None = None,
        part: tuple[int, int] = (0, 1),
        known: np.ndarray = _NO_BOXES,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the image index, box and logit of each distinct candidate, before any fit."""
        min_size = None if min_size is None else checked_min_size(min_size)
        if not 0 <= part[0] < part[1]:
            raise ValueError(f"part must be (i, n) with i from 0 to n - 1, not {part}")
        described, tiles, owners = [], [], list(images)
        for number, image in enumerate(images):
            height, width = image.shape[:2]
            smallest = min_size or default_min_size(height, width)
            own = plan_tiles(height, width, smallest, *part)
            if len(own) and width <= MAX_WIDTH * height:
                row = direct_row(image)
                if row is None:
                    row, grey = converted_row(image, (0, 0, width, height), int(smallest / _DETAIL))
                    owners.append(grey)
                described.append((*row, number))
                tiles.append(own)
        if tiles:
            table = np.array(described, np.int64).repeat([len(own) for own in tiles], 0)
            rows, found = self.scan(Sources(table[:, :-1], owners), np.concatenate(tiles), FLOORS)
        if not tiles or not len(rows):
            return np.empty(0, np.int64), _NO_BOXES, np.empty(0, np.float32)
        sizes = np.hypot(found[:, POSE_X], found[:, POSE_Y])
        boxes = np.tile(found[:, CENTRE_X:LOGIT], 2) + sizes[:, None] * _CORNERS
        index, logits = table[rows, -1], found[:, LOGIT]
        rows = _distinct(boxes, index, logits, known)
        return index[rows], boxes[rows], logits[rows]

    def scan(
        self, sources: Sources, tiles: np.ndarray, floors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the tile of each window that passes, and its float32 pose, centre and logit."""
        if len(tiles) > _TILES_AT_ONCE:
            half = len(tiles) // 2
            rows, found = self.scan(sources.take(np.s_[:half]), tiles[:half], floors)
            later_rows, later = self.scan(sources.take(np.s_[half:]), tiles[half:], floors)
            return np.concatenate([rows, later_rows + half]), np.concatenate([found, later])
        found = np.empty((len(tiles), TILE_FACES, LOGIT + 1), np.float32)
        counts = np.empty(len(tiles), np.int64)
        table = np.ascontiguousarray(sources.table)
        scan_tiles(len(tiles), table, tiles, floors, found, counts, *self._network)
        rows, slots = (np.arange(TILE_FACES) < counts[:, None]).nonzero()
        return rows, found[rows, slots]


def _distinct(
    boxes: np.ndarray, index: np.ndarray, merits: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """Return the rows of the best box on each face that isn't known."""
    order = np.lexsort((-merits, index))
    return order[: keep_distinct(boxes, index, order, known, SAME_FACE)]


def _repeated(layer: Layer, count: int) -> Layer:
    """Apply a layer of one group to `count` groups of inputs."""
    scales, biases = (part.repeat(count, 0) for part in (layer.scales, layer.biases))
    return replace(layer, scales=scales, biases=biases)


def _check_sizes(layers: Sequence[Layer], side: int) -> None:
    """The first layer reads each descriptor, and each later one all of the one before it."""
    sizes = [layer.sizes for layer in layers]
    if not sizes or sizes[0][:2] != (1, DESCRIPTOR_SIZE):
        raise ValueError(_MISFIT)
    given = [side * side * sizes[0][2]] + [groups * n_out for groups, _, n_out in sizes[1:]]
    if given != [groups * n_in for groups, n_in, _ in sizes[1:]] + [BLOCK]:
        raise ValueError(_MISFIT)
