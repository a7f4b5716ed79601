"""COCO keypoints JSON.

The format doesn't say whether labels are on a photo's stored pixels or on the upright ones, and
tools differ. Where the sizes in the file can't tell, `"info": {"exif": ...}` has to.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fastlm.core.geometry import bounding_boxes
from fastlm.io.annotations.finder import FileFinder
from fastlm.io.annotations.frames import Frame, frame_of, inside, stated_size
from fastlm.io.annotations.records import (
    Record,
    format_numbers,
    image_name,
    image_path,
    moved,
    read_text,
)
from fastlm.io.atomic import atomic_write
from fastlm.io.images import image_size


def read(path: Path) -> Iterator[Record]:
    """Read the annotations that have keypoints and are not crowds."""
    text = read_text(path)
    try:
        document = json.loads(text)
        names = {str(image["id"]): str(image["file_name"] or "") for image in document["images"]}
        sizes = {str(image["id"]): stated_size(image) for image in document["images"]}
        annotations = list(document["annotations"])
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}:{error.lineno}: bad JSON: {error.msg}") from None
    except (KeyError, TypeError, ValueError, RecursionError):
        raise ValueError(
            f"{path} is not COCO: it needs 'annotations', and 'images' with 'id' and 'file_name'"
        ) from None
    if len(names) != len(document["images"]):
        raise ValueError(f"{path}: two images have the same id")
    objects = list(_objects(annotations, names, path))
    used = {key: names[key] for key, _ in objects}
    finder = FileFinder()
    folder = _image_folder(path, list(used.values()), finder)
    photos: dict[str, Path] = {}
    turned: dict[str, Frame] = {}
    shown: dict[str, bool | None] = {}
    for key, record in objects:
        if key not in photos:
            photos[key] = finder.require(image_path(names[key], folder), record.origin)
            if frame := frame_of(photos[key]):
                shown[key] = frame.shown_upright(sizes[key], f"{path}: {names[key]}")
                if frame.orientation != 1:
                    turned[key] = frame
    declared = _declared_upright(document)
    # One tool made the file, so what some photos' sizes show holds for the others.
    signs = {_written_upright(document), *shown.values()} - {None}
    usual = declared if declared is not None else signs.pop() if len(signs) == 1 else None
    for key, record in objects:
        record = record._replace(image=photos[key])
        if frame := turned.get(key):
            upright = usual if shown[key] is None else shown[key]
            turn = f"{record.origin}: {names[key]} has the EXIF orientation {frame.orientation}"
            if upright is None:
                raise ValueError(
                    f"{turn}, and nothing shows if it was labelled upright; if so add"
                    ' "exif": "applied" to the file\'s "info", or else "exif": "ignored"'
                )
            # Some tools label the upright photo, and yet state the stored size.
            if shown[key] is False and declared is not False and _fits_upright(record, frame):
                raise ValueError(
                    f"{turn}, and its labels fit it upright but its size doesn't; swap its width"
                    ' and height, or add "exif": "ignored" to the file\'s "info"'
                )
            record = record if upright else moved(record, frame.to_upright)
        yield record


def _fits_upright(record: Record, frame: Frame) -> bool:
    stored, upright = (
        inside(record.points, size).sum() for size in (frame.stored_size, frame.size)
    )
    return bool(upright > stored)


def _declared_upright(document: dict[str, Any]) -> bool | None:
    info = document.get("info")
    word = str(info.get("exif")).lower() if isinstance(info, dict) else ""
    return {"applied": True, "ignored": False}.get(word)


def _written_upright(document: dict[str, Any]) -> bool | None:
    """Know a file of fastlm 0.1.0, which declares nothing, by its category."""
    match document.get("categories"):
        case [{"keypoints": list(names)}] as categories if categories == _categories(len(names)):
            return True
    return None


def _categories(n_points: int) -> list[dict[str, Any]]:
    keypoints = [str(index) for index in range(n_points)]
    return [{"id": 1, "name": "object", "keypoints": keypoints, "skeleton": []}]


def _objects(
    annotations: list[Any], names: dict[str, str], path: Path
) -> Iterator[tuple[str, Record]]:
    """Yield each object with its image's id. Its photo is yet to be found."""
    categories = set()
    for index, annotation in enumerate(annotations):
        origin = f"{path}:annotations[{index}]"
        if not isinstance(annotation, dict):
            raise ValueError(f"{origin}: an annotation must be an object")
        if annotation.get("iscrowd") in (1, "1") or not annotation.get("keypoints"):
            continue
        triples = _numbers(annotation["keypoints"], 3, "keypoints must be x, y, v triples", origin)
        if not (labelled := triples[:, 2:] > 0).any():
            continue
        if (key := str(annotation.get("image_id"))) not in names:
            raise ValueError(f"{origin}: its image_id is not among the images")
        if not names[key].strip():
            raise ValueError(f"{origin}: its image's file_name is empty")
        categories.add(str(annotation.get("category_id")))
        if len(categories) > 1:
            raise ValueError(f"{origin}: a second category has keypoints; keep one in each file")
        points = np.where(labelled, triples[:, :2], np.nan)
        yield key, Record(origin, path, points, _box(annotation, origin))


def _numbers(values: Any, width: int, rule: str, origin: str) -> np.ndarray:
    try:
        return np.array(values, np.float64).reshape(-1, width)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{origin}: {rule}") from None


def _box(annotation: dict[str, Any], origin: str) -> np.ndarray | None:
    if not annotation.get("bbox") or annotation["bbox"] == annotation.get("keypoints_bbox"):
        return None
    rows = _numbers(annotation["bbox"], 4, "bbox must be x, y, width, height", origin)
    if len(rows) != 1:
        raise ValueError(f"{origin}: bbox must be x, y, width, height")
    x, y, width, height = rows[0].tolist()
    return np.array([x, y, x + width, y + height])


def _image_folder(path: Path, names: list[str], finder: FileFinder) -> Path:
    """Find the images beside the file, or where the layouts of COCO and CVAT put them."""
    words = path.stem.split("_")
    splits = ["_".join(words[start:]) for start in range(len(words))]
    places = [".", "images", "../images"]
    places += [f"../{parent}{split}" for split in splits for parent in ("", "images/")]
    folders = [path.parent / place for place in (*places, "..")]

    def count(folder: Path, names: list[str]) -> int:
        return sum(bool(finder.find(image_path(name, folder), str(path))) for name in names)

    folders = [folder for folder in folders if count(folder, names[:1])] or [path.parent]
    return folders[0] if len(folders) == 1 else max(folders, key=lambda each: count(each, names))


def write(records: list[Record], path: Path) -> None:
    """Write one category, whose keypoints are named by their indices."""
    images: dict[Path, dict[str, Any]] = {}
    annotations, finder = [], FileFinder()
    for number, (origin, image, points, box, _) in enumerate(records, 1):
        if image not in images:
            width, height = image_size(finder.require(image, origin))
            name = image_name(image, path.parent)
            images[image] = {
                "id": len(images) + 1,
                "file_name": name,
                "width": width,
                "height": height,
            }
        labelled = ~np.isnan(points).any(1)
        annotation = {
            "id": number,
            "image_id": images[image]["id"],
            "category_id": 1,
            "iscrowd": 0,
            "num_keypoints": int(labelled.sum()),
            "keypoints": _short(np.column_stack([points, 2 * labelled])),
        }
        x0, y0, x1, y1 = np.nan_to_num(bounding_boxes(points)) if box is None else box
        annotation["bbox"] = _short(np.array([x0, y0, x1 - x0, y1 - y0]))
        annotation["area"] = float((x1 - x0) * (y1 - y0))
        if box is None:  # COCO's tools need a box; the reader knows this one for a stand-in.
            annotation["keypoints_bbox"] = annotation["bbox"]
        annotations.append(annotation)
    document = {
        "info": {"exif": "applied"},
        "images": [*images.values()],
        "annotations": annotations,
        "categories": _categories(len(records[0].points)),
    }
    with atomic_write(path, "w") as file:
        file.write(json.dumps(document) + "\n")


def _short(values: np.ndarray) -> list[float]:
    return json.loads(f"[{','.join(format_numbers(values, '0'))}]")
