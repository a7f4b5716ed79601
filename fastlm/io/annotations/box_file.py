"""Tables of boxes, and pairing them with labelled objects."""

import os
from pathlib import Path
from unicodedata import normalize

import numpy as np

from fastlm.dataset import Dataset
from fastlm.geometry import bounding_boxes, box_overlaps
from fastlm.io.annotations.records import checked_box, image_path
from fastlm.io.annotations.table import BOX_COLUMNS, Table

_CORNERS = (
    BOX_COLUMNS,
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x_min", "y_min", "x_max", "y_max"),
    ("left", "top", "right", "bottom"),
)
_SIZES = (("x", "y", "w", "h"), ("x", "y", "width", "height"), ("left", "top", "width", "height"))


def read_boxes(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Read a table with the columns image, x0, y0, x1, y1.

    Returns
    -------
    dict of image name to (k, 4) float32
        Names have forward slashes and no leading "./". A row with no numbers adds no box.
    """
    table = Table(Path(path))
    names = next((row for row in _CORNERS + _SIZES if set(row) <= set(table.columns)), None)
    if names is None or (names in _CORNERS[1:3] and {"x0", "x2"} <= set(table.columns)):
        raise ValueError(f"{table.origin}: a box file needs just the columns image,x0,y0,x1,y1")
    boxes: dict[str, list[np.ndarray]] = {}
    for origin, name, numbers in table.rows([table.columns[name] for name in names]):
        if names in _SIZES:
            numbers[2:] += numbers[:2]
        found = boxes.setdefault(image_path(name, Path()).as_posix(), [])
        if not np.isnan(box := checked_box(numbers, origin))[0]:
            found.append(box)
    return {name: np.array(rows, np.float32).reshape(-1, 4) for name, rows in boxes.items()}


def _key(image: str | Path) -> str:
    return normalize("NFC", os.path.abspath(image))


def boxes_for(dataset: Dataset, folder: Path, path: Path) -> np.ndarray:
    """Return the (n, 4) boxes that a file has for a data set in `folder`, NaN where it has none."""
    named = read_boxes(path)
    rows: dict[str, list[int]] = {}
    for row, image in enumerate(dataset.images):
        rows.setdefault(_key(image), []).append(row)
    folder = Path(os.path.abspath(folder))
    # The names may start from a parent of the folder, or from the box file's own.
    root = max(
        [folder, *folder.parents, path.parent],
        key=lambda root: sum(_key(os.path.join(root, name)) in rows for name in named),
    )
    # The margin gives an area to labels that lie on a line.
    labelled = bounding_boxes(dataset.points) + np.array([-1, -1, 1, 1])
    boxes = np.full((len(dataset), 4), np.nan, np.float32)
    for name, candidates in named.items():
        if (objects := rows.get(_key(root / name))) and len(candidates):
            overlaps = box_overlaps(labelled[objects], candidates)
            while overlaps.max() > 0:
                row, column = divmod(int(overlaps.argmax()), len(candidates))
                boxes[objects[row]] = candidates[column]
                overlaps[row] = overlaps[:, column] = 0
    if np.isnan(boxes).all():
        raise ValueError(f"{path} has no box on any labelled object in {folder}; check its names")
    return boxes
