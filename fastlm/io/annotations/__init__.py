"""Reading and writing landmark annotations. The path's suffix chooses the format."""

import os
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from fastlm.core.dataset import Dataset
from fastlm.io.annotations import coco, imglab, pts, table, tps
from fastlm.io.annotations.box_file import boxes_for
from fastlm.io.annotations.records import collect, records_of

_FORMATS = {".csv": table, ".tsv": table, ".xml": imglab, ".json": coco, ".tps": tps}


def read_dataset(
    path: str | os.PathLike[str], boxes: str | os.PathLike[str] | None = None
) -> Dataset:
    """Read labelled images. Every row is checked, and every image must exist.

    Parameters
    ----------
    path : path
        A folder of images with .pts files, or a .pts, .csv, .tsv, .xml (dlib's imglab),
        .json (COCO keypoints) or .tps file.
    boxes : path, optional
        A table with the columns image, x0, y0, x1, y1, which replaces the annotations' own
        boxes. Objects that it has no box for get a row of NaN.
    """
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    reader = pts if path.is_dir() or path.suffix.lower() == ".pts" else _format(path)
    dataset = collect(reader.read(path), path)
    if boxes is None:
        return dataset
    folder = path if path.is_dir() else path.parent
    return replace(dataset, boxes=boxes_for(dataset, folder, Path(boxes)))


def write_dataset(dataset: Dataset, path: str | os.PathLike[str]) -> None:
    """Write labels for images that are files.

    Parameters
    ----------
    dataset : Dataset
    path : path
        A .csv, .tsv, .xml, .json or .tps file, which names the images relative to itself. A
        path with no suffix is a folder for .pts files, into which the images are copied.
    """
    path = Path(path)
    writer = pts if path.is_dir() or not path.suffix else _format(path)
    if not len(dataset):
        raise ValueError("the data set is empty, so there is nothing to write")
    writer.write(records_of(dataset), path)


def _format(path: Path) -> ModuleType:
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"{path}: use a folder of .pts files, or one of {', '.join(_FORMATS)}")
    return _FORMATS[path.suffix.lower()]
