"""Where a collection's results go: a stream, one file, or a folder of .pts files.

Each has the path of its `journal` (None if it can't be resumed), `check(photos)`, which refuses
to go on if their results would replace something unasked, and `write(results)`.
"""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

from fastlm.io.annotations import format_pts
from fastlm.io.atomic import atomic_write
from fastlm.io.images import IMAGE_SUFFIXES
from fastlm.io.listing import Listing, absolute
from fastlm.io.mirror import Mirror
from fastlm.io.output import check_output
from fastlm.io.results import WRITERS, Result, with_names
from fastlm.markup import Markup

_PTS_ENDING = re.compile(r"(\.face\d+)?\.pts$")
_FURTHER_FACE = re.compile(r"\.face\d+$")


class OneFile:
    """A file, a pipe or a device, or standard output if there is no path."""

    def __init__(self, path: Path | None, format: str, markup: Markup, overwrite: bool) -> None:
        self._path, self._format, self._markup, self._overwrite = path, format, markup, overwrite
        self.journal = None if _is_stream(path) else f"{path}.partial"

    def check(self, photos: list[str]) -> None:
        if self._path is not None:
            check_output(self._path, self._overwrite)

    def write(self, results: Iterable[Result]) -> None:
        self.check([])  # Another program may have made the file since the run began.
        named = with_names(results, os.path.dirname(self.journal) if self.journal else os.getcwd())
        sys.stdout.flush()
        with atomic_write(self._path) if self._path else nullcontext(sys.stdout.buffer) as file:
            WRITERS[self._format](named, self._markup, file)
            file.flush()


class PtsFolder:
    """`a.jpg` gets `a.pts` and `a.face2.pts`, or `a.jpg.pts` if a photo has a like name."""

    def __init__(self, folder: Path, listing: Listing, overwrite: bool) -> None:
        self._mirror = Mirror(str(folder), listing.root, _PTS_ENDING)
        self._photos, self._overwrite = listing.photos, overwrite
        self._namesakes = Counter(map(_bare, listing.photos))
        self.journal = str(folder / "fastlm.partial")

    def _stem(self, photo: str) -> str:
        stem = self._mirror.stem(photo)
        short = os.path.splitext(stem)[0]
        plain = self._namesakes[_bare(photo)] == 1 and not _FURTHER_FACE.search(short)
        return short if plain else stem

    def check(self, photos: list[str]) -> None:
        self._mirror.claim(map(self._stem, photos), self._overwrite)

    def write(self, results: Iterable[Result]) -> None:
        earlier = self._mirror.claim(map(self._stem, self._photos), overwrite=True)
        for result in results:
            stem = self._stem(result.path)
            for stale in [] if result.error else earlier.get(stem, []):
                os.remove(stale)
            for number, points in enumerate(result.faces.points, 1):
                os.makedirs(os.path.dirname(stem), exist_ok=True)
                path = f"{stem}.pts" if number == 1 else f"{stem}.face{number}.pts"
                with open(path, "x", encoding="ascii", newline="") as file:
                    file.write(format_pts(points))


def _bare(photo: str) -> str:
    """Drop every suffix that could make one photo's .pts file look like another's."""
    stem, suffix = os.path.splitext(photo.casefold())
    return _bare(stem) if suffix in IMAGE_SUFFIXES or _FURTHER_FACE.match(suffix) else stem + suffix


def _is_stream(path: Path | None) -> bool:
    return path is None or (path.exists() and not path.is_file() and not path.is_dir())


def destination_for(
    path: str | os.PathLike[str] | None,
    format: str | None,
    listing: Listing,
    markup: Markup,
    overwrite: bool,
) -> OneFile | PtsFolder:
    """Without a format the suffix tells, and a path with none is a folder."""
    target = None if path is None else Path(absolute(path))
    if format is None:
        suffix = "" if target is None or target.is_dir() else target.suffix[1:].lower()
        if suffix and suffix not in WRITERS:
            known = ", ".join(f".{name}" for name in WRITERS)
            raise ValueError(f"{path}: use one of {known}, or a folder for .pts files")
        format = suffix or ("csv" if _is_stream(target) else "pts")
    if format in WRITERS:
        return OneFile(target, format, markup, overwrite)
    if format != "pts":
        raise ValueError(f"the format must be one of {', '.join(WRITERS)} or pts, not {format!r}")
    if target is None or (target.exists() and not target.is_dir()):
        raise ValueError(".pts files need a folder; give -o FOLDER")
    return PtsFolder(target, listing, overwrite)
