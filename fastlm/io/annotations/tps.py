"""The TPS files of morphometrics, whose y runs upward from the image's bottom row."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import numpy as np

from fastlm.io.annotations.records import (
    Record,
    check_image,
    format_numbers,
    image_name,
    image_path,
    parse_point,
    read_text,
)
from fastlm.io.atomic import atomic_write
from fastlm.io.images import image_size


@dataclass
class _Specimen:
    origin: str
    count: int
    points: list[np.ndarray] = field(default_factory=list)
    image: str = ""
    in_curves: bool = False


def read(path: Path) -> Iterator[Record]:
    """Read the landmarks of each specimen, in pixels. Curves and the scale are left out."""
    for specimen in _specimens(path):
        origin, found = specimen.origin, len(specimen.points)
        if found != specimen.count:
            raise ValueError(f"{origin}: LM={specimen.count}, but {found} points follow")
        if not found:
            continue
        if not specimen.image:
            raise ValueError(f"{origin}: the specimen has no IMAGE= line")
        image = image_path(specimen.image, path.parent)
        if (named := PureWindowsPath(specimen.image)).drive and not os.path.isfile(image):
            image = path.parent / named.name  # A path on the machine that digitised it.
        points = np.array(specimen.points)
        points[(points == -1).all(1)] = np.nan
        yield Record(origin, image, _flipped(points, image, origin))


def _specimens(path: Path) -> list[_Specimen]:
    specimens: list[_Specimen] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        origin, line = f"{path}:{number}", line.strip()
        key, keyed, value = (piece.strip() for piece in line.partition("="))
        key = key.upper()
        if not line or line.startswith("#"):
            continue
        if key == "LM" and value.isdecimal() and len(value) < 10:
            specimens.append(_Specimen(origin, int(value)))
        elif key in ("LM", "LM3") or not specimens:
            raise ValueError(f"{origin}: expected LM= and a count of 2-D points, not {line[:40]!r}")
        elif key == "IMAGE":
            specimens[-1].image = value
        elif key in ("CURVES", "OUTLINES"):
            specimens[-1].in_curves = True
        elif not keyed and not specimens[-1].in_curves:
            specimens[-1].points.append(parse_point(line, origin))
    return specimens


def _flipped(points: np.ndarray, image: Path, origin: str) -> np.ndarray:
    check_image(image, origin)
    return np.column_stack([points[:, 0], image_size(image)[1] - 1 - points[:, 1]])


def write(records: list[Record], path: Path) -> None:
    """Write specimens, with "-1 -1" for an unlabelled point."""
    with atomic_write(path, "w") as file:
        for number, (origin, image, points, _) in enumerate(records):
            words = format_numbers(_flipped(points, image, origin), "-1")
            file.write(f"LM={len(points)}\n")
            file.writelines(f"{x} {y}\n" for x, y in zip(words[::2], words[1::2], strict=True))
            file.write(f"IMAGE={image_name(image, path.parent)}\nID={number}\n")
