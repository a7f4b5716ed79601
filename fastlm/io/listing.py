"""Turn folders, patterns, file lists and box files into the photos of a collection."""

import functools
import glob
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from fastlm.io.annotations import read_boxes
from fastlm.io.annotations.records import image_path, read_text
from fastlm.io.images import IMAGE_SUFFIXES

# Pillow can't read HEIC. Listing such photos makes them fail by name, and not go missing.
_SUFFIXES = (*IMAGE_SUFFIXES, ".heic", ".heif")
_LISTS = ".txt", ".lst", ".list"
_WILDCARD = re.compile(r"[*?[]")


class Listing(NamedTuple):
    """Absolute paths in a stable order, each once, and a folder that holds them all."""

    photos: list[str]
    root: str


def list_photos(inputs: Iterable[str | os.PathLike[str]]) -> Listing:
    """Expand photos, folders, glob patterns and lists of photos ("-" is standard input)."""
    photos: dict[str, None] = {}
    folders = set()
    for given in inputs:
        folder, paths = _expand(os.fspath(given))
        if not paths:
            raise FileNotFoundError(f"{given} gives no photos (such as .jpg or .png files)")
        photos.update(dict.fromkeys(paths))
        folders |= {folder} if folder else set(map(os.path.dirname, paths))
    if not photos:
        raise ValueError("no photos were given")
    return Listing(list(photos), os.path.commonpath(list(folders)))


def absolute(path: str | os.PathLike[str]) -> str:
    """Like `os.path.abspath`, but ".." after a link leads where the system says it does."""
    before, up, after = os.fspath(path).rpartition(f"{os.pardir}{os.sep}")
    return os.path.abspath(os.path.join(os.path.realpath(before + up), after) if up else path)


def _expand(given: str) -> tuple[str | None, list[str]]:
    """Return the folder that was named, if any, and the photos."""
    if given == "-":
        return None, _listed(os.fsdecode(sys.stdin.buffer.read()), "standard input", Path())
    if os.path.isdir(given):
        folder = absolute(os.path.join(given, ""))
        return folder, list(_walk(folder, ()))
    if given.lower().endswith(_LISTS):
        return None, _listed(read_text(Path(given)), given, Path(given).parent)
    if os.path.lexists(given) or (_is_photo(given) and not _WILDCARD.search(given)):
        return None, [absolute(given)]
    if not _WILDCARD.search(given):
        raise FileNotFoundError(f"{given} does not exist")
    matches = sorted(map(absolute, glob.iglob(given, recursive=True)))
    paths = _unfolded(path for path in matches if _is_photo(path) or os.path.isdir(path))
    fixed = absolute(os.path.join(os.path.dirname(_WILDCARD.split(given)[0]), ""))
    return os.path.commonpath([fixed, *matches]), paths


def _is_photo(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def _unfolded(paths: Iterable[str]) -> list[str]:
    return [each for path in paths for each in (_walk(path, ()) if os.path.isdir(path) else [path])]


def _walk(folder: str, parents: tuple[str, ...]) -> Iterator[str]:
    """Yield photos by name, following links that make no loop and leaving out hidden entries."""
    if (real := os.path.realpath(folder)) in parents:
        return
    try:
        with os.scandir(folder) as scan:
            entries = sorted((entry.name, _is_folder(entry)) for entry in scan)
    except OSError:
        yield folder  # It then fails by name, as an unreadable photo does.
        return
    for name, is_folder in entries:
        if name.startswith("."):
            continue
        if is_folder:
            yield from _walk(os.path.join(folder, name), (*parents, real))
        elif _is_photo(name):
            yield os.path.join(folder, name)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # `entry.is_dir()` raises for a link that loops.
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _listed(text: str, origin: str, folder: Path) -> list[str]:
    """Read one path a line, from the list's own folder or the current one."""
    lines = (line.strip(" \t\ufeff") for line in re.split(r"[\r\n]+", text))
    names = [
        line[1:-1] if line[0] == line[-1] in "\"'" else line
        for line in lines
        if line and (line[0] != "#" or _is_photo(line))
    ]
    choices = [
        [absolute(image_path(name, start)) for name in names]
        for start in {folder.resolve(), Path.cwd()}
    ]
    if choices[0] != choices[-1]:
        counts = [sum(map(os.path.exists, paths)) for paths in choices]
        if counts[0] == counts[1] > 0 and any(
            one != other and os.path.exists(one) for one, other in zip(*choices, strict=True)
        ):
            raise ValueError(
                f"{origin}: its names fit both its own folder and the current one; use full paths"
            )
        choices = [max(zip(counts, choices, strict=True))[1]]
    return _unfolded(choices[0])


def locate_boxes(path: str | os.PathLike[str], listing: Listing) -> dict[str, np.ndarray]:
    """Return the (k, 4) boxes of each listed photo that a box file names."""
    named = read_boxes(path)
    real = functools.cache(os.path.realpath)

    def key(*parts: str | Path) -> str:
        folder, name = os.path.split(os.path.join(*parts))
        return normalize("NFC", os.path.join(real(folder), name))

    keys = list(map(key, listing.photos))
    known, root = set(keys), Path(listing.root)
    start = max(
        [root, *root.parents, Path(path).parent, Path()],
        key=lambda start: sum(key(start, name) in known for name in named),
    )
    found: dict[str, list[np.ndarray]] = {}
    for name, boxes in named.items():
        found.setdefault(key(start, name), []).append(boxes)
    pairs = zip(listing.photos, keys, strict=True)
    located = {photo: np.concatenate(found[each]) for photo, each in pairs if each in found}
    if not located:
        raise ValueError(f"{path} has no box for any of the photos in {root}; check its names")
    return located
