"""dlib's imglab XML.

dlib reads whole numbers only, so the writer rounds, and keeps the fractions in an `exact`
attribute that dlib ignores. As in dlib, a box's right side is `left + width - 1`.

dlib also ignores EXIF, so coordinates are those of the stored pixels. A file with our `landmarks`
attribute and without `exif="ignored"`, as fastlm 0.1.0 wrote it, has those of the upright photo.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import quoteattr

import numpy as np

from fastlm.core.geometry import bounding_boxes
from fastlm.io.annotations.finder import FileFinder
from fastlm.io.annotations.frames import Frame, frame_of, stated_size
from fastlm.io.annotations.records import (
    Record,
    by_image,
    check_size,
    format_numbers,
    image_name,
    image_path,
    moved,
    parse_numbers,
    read_bytes,
)
from fastlm.io.atomic import atomic_write

# dlib neither escapes an ampersand nor reads an escaped one. A NUL follows it in UTF-16.
_ENTITY = r"(?:amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);"
_BARE_AMPERSAND = re.compile(rf"&(?!{_ENTITY}|\x00)".encode())


class _Image(NamedTuple):
    origin: str
    name: str
    size: tuple[float, float] | None


class _Reader:
    """Gathers boxes and their parts as the parser meets them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.objects: list[tuple[str, _Image, np.ndarray | None, dict[str, np.ndarray]]] = []
        self.names: set[str] = set()
        self.upright = False
        self._image: _Image | None = None
        self._parts: dict[str, np.ndarray] | None = None
        self._parser = parser = expat.ParserCreate()
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.EntityDeclHandler = self._refuse_entity
        try:
            parser.Parse(_BARE_AMPERSAND.sub(b"&amp;", read_bytes(path).lstrip(b" \t")), True)
        except (expat.ExpatError, LookupError) as error:
            raise ValueError(
                f"{self._origin()}: bad XML: {str(error).split(': line')[0]}"
            ) from None

    def _origin(self) -> str:
        return f"{self.path}:{self._parser.CurrentLineNumber}"

    def _refuse_entity(self, *_: object) -> None:
        raise ValueError(f"{self._origin()}: XML entity declarations are not allowed")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        origin = self._origin()
        try:
            if tag == "part":
                self._part(attributes, origin)
            elif tag == "box":
                self._box(attributes, origin)
            elif tag == "image":
                self._image = _Image(origin, attributes["file"], stated_size(attributes))
            elif tag == "dataset":
                self._dataset(attributes, origin)
        except KeyError as error:
            raise ValueError(f"{origin}: <{tag}> lacks the attribute {error}") from None

    def _end(self, tag: str) -> None:
        if tag == "box":
            self._parts = None
        elif tag == "image":
            self._image = None

    def _dataset(self, attributes: dict[str, str], origin: str) -> None:
        if counted := re.fullmatch(r"\d{1,9}", attributes.get("landmarks", "")):
            check_size(1, int(counted[0]), origin)
            self.names.update(map(str, range(int(counted[0]))))
        self.upright = attributes.get("exif", "applied" if counted else "ignored") == "applied"

    def _box(self, attributes: dict[str, str], origin: str) -> None:
        if self._image is None:
            raise ValueError(f"{origin}: <box> is outside any <image>")
        self._parts = {}
        if attributes.get("ignore", "0").lower() in ("0", "false"):
            box = parse_numbers(
                [attributes[key] for key in ("left", "top", "width", "height")], origin
            )
            empty = box[2] == 0 or box[3] == 0 or attributes.get("exact") == "none"
            box[2:] += box[:2] - 1
            given = None if empty else _exact(box, attributes, origin)
            self.objects.append((origin, self._image, given, self._parts))

    def _part(self, attributes: dict[str, str], origin: str) -> None:
        if self._parts is None:
            raise ValueError(f"{origin}: <part> is outside any <box>")
        name = attributes["name"].strip()
        name = (name.lstrip("0") or "0") if name.isdecimal() else name
        if name in self._parts:
            raise ValueError(f"{origin}: the part {name!r} appears twice in its box")
        point = parse_numbers([attributes["x"], attributes["y"]], origin)
        self._parts[name] = _exact(point, attributes, origin)


def _exact(rounded: np.ndarray, attributes: dict[str, str], origin: str) -> np.ndarray:
    """Prefer the unrounded numbers, unless the rounded ones were edited since."""
    if "exact" not in attributes:
        return rounded
    exact = parse_numbers(attributes["exact"].split(), origin)
    return exact if np.array_equal(np.rint(exact), rounded) else rounded


def _natural_order(name: str) -> list[tuple[int, str]]:
    pieces = re.split(r"(\d+)", name)
    return [(len(piece) * (index % 2), piece) for index, piece in enumerate(pieces)]


def read(path: Path) -> Iterator[Record]:
    """Read the boxes that are not ignored. Parts are ordered by name, numbers by value."""
    reader = _Reader(path)
    names = reader.names.union(*(parts for *_, parts in reader.objects))
    check_size(len(reader.objects), len(names), str(path))
    indices = {name: index for index, name in enumerate(sorted(names, key=_natural_order))}
    finder = FileFinder()
    photos: dict[_Image, tuple[Path, Frame | None]] = {}
    for origin, image, box, parts in reader.objects:
        if parts:
            points = np.full((len(names), 2), np.nan)
            points[[indices[name] for name in parts]] = list(parts.values())
            if image not in photos:
                photo = finder.require(_path(image.name, path.parent), image.origin)
                photos[image] = photo, _turn(photo, image, reader.upright)
            photo, turn = photos[image]
            record = Record(origin, photo, points, box)
            yield moved(record, turn.to_upright) if turn else record


def _path(name: str, folder: Path) -> Path:
    if not name.isascii() and not os.path.isfile(image_path(name, folder)):
        with suppress(UnicodeError):  # dlib declares Latin-1, and writes the system's bytes.
            name = name.encode("latin-1").decode()
    return image_path(name, folder)


def _turn(photo: Path, image: _Image, upright: bool) -> Frame | None:
    """Return the photo's frame if its labels need turning."""
    if frame := frame_of(photo):
        shown = frame.shown_upright(image.size, image.origin)
        if frame.orientation != 1 and not (upright if shown is None else shown):
            return frame
    return None


def write(records: list[Record], path: Path) -> None:
    """Write a file that imglab and dlib's trainer open."""
    count = len(records[0].points)
    with atomic_write(path, "w") as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n')
        file.write(f'<dataset landmarks="{count}" exif="ignored">\n<images>\n')
        for image, objects in by_image(records).items():
            name = re.sub(f"&amp;(?!{_ENTITY})", "&", quoteattr(image_name(image, path.parent)))
            file.write(f"  <image file={name}>\n")
            frame = frame_of(image)
            for record in objects:
                file.writelines(_box_lines(moved(record, frame.to_stored) if frame else record))
            file.write("  </image>\n")
        file.write("</images>\n</dataset>\n")


def _box_lines(record: Record) -> Iterator[str]:
    # Rounded as the reader will see them, or it would take `exact` for outdated.
    points = record.points.astype(np.float32)
    box = None if record.box is None else record.box.astype(np.float32)
    exact = "none" if box is None else " ".join(format_numbers(box, ""))
    x0, y0, x1, y1 = map(round, np.nan_to_num(bounding_boxes(points)) if box is None else box)
    yield (
        f'    <box top="{y0}" left="{x0}" width="{x1 - x0 + 1}" height="{y1 - y0 + 1}"'
        f' exact="{exact}">\n'
    )
    digits = len(str(len(points) - 1))  # dlib sorts the names as text.
    words = format_numbers(points, "")
    for index, (x, y) in enumerate(zip(words[::2], words[1::2], strict=True)):
        if x and y:
            yield (
                f'      <part name="{index:0{digits}}" x="{round(float(x))}" y="{round(float(y))}"'
                f' exact="{x} {y}"/>\n'
            )
    yield "    </box>\n"
