"""The TPS files of morphometrics, whose y runs upward from the image's bottom row."""

import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import numpy as np

from fastlm.io.annotations.finder import FileFinder, folded
from fastlm.io.annotations.records import (
    Record,
    format_numbers,
    image_name,
    image_path,
    off_minus_one,
    parse_point,
    read_text,
    without_minus_one,
)
from fastlm.io.atomic import atomic_write
from fastlm.io.images import IMAGE_SUFFIXES, image_size

_IMAGE = "IMAGE="  # Holds that line's place among a specimen's other lines.


@dataclass
class _Specimen:
    origin: str
    count: int
    points: list[np.ndarray] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    image: str = ""
    id: str = ""
    in_curves: bool = False


def read(path: Path) -> Iterator[Record]:
    """Read the landmarks of each specimen, in pixels, and keep its other lines as text."""
    specimens = _specimens(path)
    photos = _Photos(path.parent, [specimen.image or specimen.id for specimen in specimens])
    size_of = functools.cache(image_size)
    for specimen in specimens:
        origin, found = specimen.origin, len(specimen.points)
        if found != specimen.count:
            raise ValueError(f"{origin}: LM={specimen.count}, but {found} points follow")
        if not found:
            continue
        if specimen.image:
            image = photos.named(specimen.image, origin)
        else:
            image = photos.with_id(specimen.id, origin)
        points = _flipped(without_minus_one(np.array(specimen.points)), size_of(image))
        yield Record(origin, image, points, tps_lines=tuple(specimen.lines))


def _specimens(path: Path) -> list[_Specimen]:
    specimens: list[_Specimen] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        origin, line = f"{path}:{number}", line.strip()
        if not line or line.startswith("#"):
            continue
        key, keyed, value = line.partition("=")
        key, value = key.strip().upper(), value.strip()
        if key == "LM" and value.isdecimal() and len(value) < 10:
            specimens.append(_Specimen(origin, int(value)))
            continue
        if key in ("LM", "LM3") or not specimens:
            raise ValueError(f"{origin}: expected LM= and a count of 2-D points, not {line[:40]!r}")
        specimen = specimens[-1]
        if not keyed and not specimen.in_curves:
            specimen.points.append(parse_point(line, origin))
            continue
        if key == "IMAGE":
            if _IMAGE in specimen.lines:
                raise ValueError(f"{origin}: a second IMAGE= line; is an LM= line missing?")
            specimen.image, line = value, _IMAGE
        elif key == "ID":
            specimen.id = value
        elif key in ("CURVES", "OUTLINES"):
            specimen.in_curves = True
        specimen.lines.append(line)
    return specimens


class _Photos:
    """Finds the photos of one file, which may give their paths on another machine."""

    def __init__(self, folder: Path, names: list[str]) -> None:
        self._folder, self._finder = folder, FileFinder()
        paths = {tuple(_tails(folded(name))) for name in names}
        self._uses = Counter(tail for tails in paths for tail in tails)

    def named(self, name: str, origin: str) -> Path:
        image = image_path(name, self._folder)
        if found := self._finder.find(image, origin):
            return found
        for tail in _tails(name) if PureWindowsPath(name).anchor else ():
            if found := self._finder.find(image_path(tail, self._folder), origin):
                if self._uses[folded(tail)] > 1:
                    raise ValueError(
                        f"{origin}: {name} and an image in another folder would both be {found};"
                        " put the photos in folders of those names beside the file"
                    )
                return found
        return self._finder.require(image, origin)

    def with_id(self, name: str, origin: str) -> Path:
        """geomorph writes no IMAGE=, but the photo's name in ID=, perhaps without its suffix."""
        if Path(name).suffix.lower() in IMAGE_SUFFIXES:
            return self.named(name, origin)
        paths = (image_path(name + suffix, self._folder) for suffix in IMAGE_SUFFIXES)
        found = [each for path in paths if name and (each := self._finder.find(path, origin))]
        if len(found) != 1:
            fault = f"fits both {found[0].name} and {found[1].name}" if found else "names no photo"
            raise ValueError(f"{origin}: the specimen has no IMAGE= line, and its ID= {fault}")
        return found[0]


def _tails(name: str) -> list[str]:
    """Return a path, then what is left as its folders are dropped one by one."""
    parts = PureWindowsPath(name).parts[-64:]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _flipped(points: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.column_stack([points[:, 0], size[1] - 1 - points[:, 1]])


def write(records: list[Record], path: Path) -> None:
    """Write specimens, with "-1 -1" for an unlabelled point."""
    finder, size_of = FileFinder(), functools.cache(image_size)
    with atomic_write(path, "w") as file:
        for number, record in enumerate(records):
            image = finder.require(record.image, record.origin)
            words = format_numbers(off_minus_one(_flipped(record.points, size_of(image))), "-1")
            file.write(f"LM={len(record.points)}\n")
            file.writelines(f"{x} {y}\n" for x, y in zip(words[::2], words[1::2], strict=True))
            lines = list(record.tps_lines or [_IMAGE, f"ID={number}"])
            if _IMAGE not in lines:
                lines.append(_IMAGE)
            lines[lines.index(_IMAGE)] += image_name(image, path.parent)
            file.writelines(f"{line}\n" for line in lines)
