"""COCO keypoints JSON."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fastlm.io.annotations.records import (
    Record,
    check_image,
    format_numbers,
    image_name,
    image_path,
    read_text,
)
from fastlm.io.atomic import atomic_write
from fastlm.io.images import image_size


def read(path: Path) -> Iterator[Record]:
    """Read the annotations that have keypoints and are not crowds."""
    text = read_text(path)
    try:
        document = json.loads(text)
        names = {str(image["id"]): str(image["file_name"]) for image in document["images"]}
        annotations = list(document["annotations"])
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}:{error.lineno}: bad JSON: {error.msg}") from None
    except (KeyError, TypeError, ValueError, RecursionError):
        raise ValueError(
            f"{path} is not COCO: it needs 'annotations', and 'images' with 'id' and 'file_name'"
        ) from None
    if len(names) != len(document["images"]):
        raise ValueError(f"{path}: two images have the same id")
    folder, category = None, None
    for index, annotation in enumerate(annotations):
        origin = f"{path}:annotations[{index}]"
        if not isinstance(annotation, dict):
            raise ValueError(f"{origin}: an annotation must be an object")
        if annotation.get("iscrowd") in (1, "1") or not annotation.get("keypoints"):
            continue
        triples = _numbers(annotation["keypoints"], 3, "keypoints must be x, y, v triples", origin)
        if not (labelled := triples[:, 2:] > 0).any():
            continue
        if (name := names.get(str(annotation.get("image_id")))) is None:
            raise ValueError(f"{origin}: its image_id is not among the images")
        if folder is None:
            folder, category = _image_folder(path, name), annotation.get("category_id")
        if annotation.get("category_id") != category:
            raise ValueError(f"{origin}: a second category has keypoints; keep one in each file")
        points = np.where(labelled, triples[:, :2], np.nan)
        yield Record(origin, image_path(name, folder), points, _box(annotation, origin))


def _numbers(values: Any, width: int, rule: str, origin: str) -> np.ndarray:
    try:
        return np.array(values, np.float64).reshape(-1, width)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{origin}: {rule}") from None


def _box(annotation: dict[str, Any], origin: str) -> np.ndarray | None:
    if not annotation.get("bbox"):
        return None
    rows = _numbers(annotation["bbox"], 4, "bbox must be x, y, width, height", origin)
    if len(rows) != 1:
        raise ValueError(f"{origin}: bbox must be x, y, width, height")
    x, y, width, height = rows[0].tolist()
    return np.array([x, y, x + width, y + height]) if rows.any() else None


def _image_folder(path: Path, name: str) -> Path:
    """Find the images beside the file, or where COCO's layout puts them."""
    split = path.stem.rpartition("_")[2]
    places = (".", "images", "../images", f"../{split}", f"../images/{split}", "..")
    folders = (path.parent / place for place in places)
    return next((each for each in folders if os.path.isfile(image_path(name, each))), path.parent)


def write(records: list[Record], path: Path) -> None:
    """Write one category, whose keypoints are named by their indices."""
    images: dict[Path, dict[str, Any]] = {}
    annotations = []
    for number, (origin, image, points, box) in enumerate(records, 1):
        if image not in images:
            check_image(image, origin)
            width, height = image_size(image)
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
        if box is not None:
            x0, y0, x1, y1 = box
            annotation["bbox"] = _short(np.array([x0, y0, x1 - x0, y1 - y0]))
            annotation["area"] = float((x1 - x0) * (y1 - y0))
        annotations.append(annotation)
    keypoints = [str(index) for index in range(len(records[0].points))]
    categories = [{"id": 1, "name": "object", "keypoints": keypoints, "skeleton": []}]
    document = {"images": [*images.values()], "annotations": annotations, "categories": categories}
    with atomic_write(path, "w") as file:
        file.write(json.dumps(document) + "\n")


def _short(values: np.ndarray) -> list[float]:
    return json.loads(f"[{','.join(format_numbers(values, '0'))}]")
