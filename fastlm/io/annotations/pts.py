"""Folders of images with iBUG .pts files, whose coordinates start at 1."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fastlm.io.annotations.finder import Finder
from fastlm.io.annotations.records import (
    Record,
    by_image,
    format_numbers,
    off_minus_one,
    parse_point,
    read_text,
    without_minus_one,
)
from fastlm.io.atomic import atomic_write
from fastlm.io.images import IMAGE_SUFFIXES

_HEADER = re.compile(r"(version|n_points|image_size_[xy])\s*:\s*(.*)", re.IGNORECASE)
_FURTHER_FACE = re.compile(r"\.face\d+$")


def read_pts(path: Path) -> np.ndarray:
    """Read the (landmarks, 2) zero-based points of one file."""
    lines, declared, inside = [], None, False
    for number, line in enumerate(read_text(path).splitlines(), 1):
        line = line.strip()
        if line in ("{", "}"):
            inside = line == "{"
        elif ":" in line and (header := _HEADER.fullmatch(line)):
            declared = header[2] if header[1].lower() == "n_points" else declared
        elif line and not line.startswith(("#", "//")):
            lines.append((number, line))
    try:
        points: np.ndarray = np.array([line.split() for _, line in lines], float).reshape(
            len(lines), 2
        )
    except ValueError:
        points = np.array([parse_point(line, f"{path}:{number}") for number, line in lines])
    if declared is not None and declared.lstrip("0") != str(len(points)):
        raise ValueError(f"{path}: n_points is {declared[:20]}, but {len(points)} points follow")
    if inside or not lines:
        raise ValueError(f"{path}: the file is cut short, or holds no points")
    return without_minus_one(points) - 1


def format_pts(points: np.ndarray) -> str:
    """Return the text of a .pts file for (landmarks, 2) zero-based points."""
    words = format_numbers(off_minus_one(points + 1), "nan")
    lines = "".join(f"{x} {y}\n" for x, y in zip(words[::2], words[1::2], strict=True))
    return f"version: 1\nn_points: {len(points)}\n{{\n{lines}}}\n"


def read(path: Path) -> Iterator[Record]:
    """Read one .pts file, or all that lie under a folder."""
    if not path.is_dir():
        yield _record(path, _images_by_stem(os.listdir(path.parent)))
        return
    for folder, names in _walk(path):
        images = _images_by_stem(names)
        for name in sorted(filter(_is_pts, names), key=_face_order):
            yield _record(folder / name, images)


def _is_pts(name: str) -> bool:
    return name.lower().endswith(".pts")


def _face_order(name: str) -> tuple[str, int, str]:
    return _FURTHER_FACE.sub("", name[:-4]), len(name), name


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """List folders in order, following links once and leaving out hidden entries."""
    seen, pending = set(), [root]
    while pending:
        folder = pending.pop()
        if (real := folder.resolve()) not in seen:
            seen.add(real)
            entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
            yield folder, [entry.name for entry in entries if not entry.is_dir()]
            pending += sorted((Path(entry) for entry in entries if entry.is_dir()), reverse=True)


def _images_by_stem(names: list[str]) -> dict[str, list[str]]:
    images: dict[str, list[str]] = {}
    for name in sorted(names):
        stem, suffix = os.path.splitext(name)
        if suffix.lower() in IMAGE_SUFFIXES:
            images.setdefault(stem, []).append(name)
            images.setdefault(name, []).append(name)
    return images


def _record(path: Path, images: dict[str, list[str]]) -> Record:
    points = read_pts(path)
    names = images.get(path.stem) or images.get(_FURTHER_FACE.sub("", path.stem))
    if not names:
        raise FileNotFoundError(f"{path}: no image of that name lies beside it")
    if len(names) > 1:
        raise ValueError(f"{path} fits both {names[0]} and {names[1]}; name it like {names[0]}.pts")
    return Record(str(path), path.with_name(names[0]), points)


def write(records: list[Record], folder: Path) -> None:
    """Write a .pts file beside each image, after copying those that lie elsewhere to `folder`."""
    if folder.exists() and any(any(map(_is_pts, names)) for _, names in _walk(folder)):
        raise FileExistsError(f"{folder} already holds .pts files; choose another folder")
    finder = Finder()
    groups = by_image(
        record._replace(image=Path(os.path.abspath(finder.require(record.image, record.origin))))
        for record in records
    )
    folder = Path(os.path.abspath(folder))
    outside = [image for image in groups if not image.is_relative_to(folder)]
    shared = os.path.commonpath([image.parent for image in outside] or [folder])
    copies = {image: folder / image.relative_to(shared) for image in outside}
    for copy in copies.values():
        if copy.exists():
            raise FileExistsError(f"{copy} already exists; choose another folder")
    for image, copy in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(image, copy)
    stems = Counter(
        parent / stem
        for parent, names in _walk(folder)
        for stem, namesakes in _images_by_stem(names).items()
        for _ in namesakes
    )
    for image, objects in groups.items():
        image = copies.get(image, image)
        stem = image.stem if stems[image.with_suffix("")] == 1 else image.name
        for number, record in enumerate(objects, 1):
            name = f"{stem}.pts" if number == 1 else f"{stem}.face{number}.pts"
            with atomic_write(image.with_name(name), "w") as file:
                file.write(format_pts(record.points))
