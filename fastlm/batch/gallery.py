"""Pictures made of each photo, in a folder laid out like the photos' own."""

import os
import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import NamedTuple

from fastlm.io.folders import relocated
from fastlm.io.images import IMAGE_SUFFIXES

OVERLAY_ENDING = re.compile(r"\.landmarks\.jpg$")
CROP_ENDING = re.compile(r"\.face\d+\.png$")
BLUR_ENDING = re.compile(r"\.blurred\.(jpg|png)$")
_ENDING = re.compile(f"{OVERLAY_ENDING.pattern}|{CROP_ENDING.pattern}|{BLUR_ENDING.pattern}")


def without_pictures(paths: list[str]) -> list[str]:
    """Leave out the pictures that runs have put among photos. Alone, they all stay."""
    chains = {path: _origins(path) for path in paths if _ENDING.search(path)}
    if not chains:
        return paths
    # A photo is of generation 0, its crop of 1, and the crop's overlay of 2.
    first = min(len(chains.get(path, ())) for path in paths)
    later = {path for path, chain in chains.items() if len(chain) > first}
    originals = [os.path.split(path) for path in paths if path not in later]
    names = {name for _, name in originals}
    # Among photos, only a picture of one of them shows that a run has written to the folder.
    untouched = {folder for folder, _ in originals}
    untouched -= {os.path.dirname(path) for path in later if not names.isdisjoint(chains[path])}
    return [path for path in paths if path not in later or os.path.dirname(path) in untouched]


def _origins(path: str) -> list[str]:
    """Return the name of the image that a picture was made of, then that one's, and so on."""
    name, count = _ENDING.subn("", os.path.basename(path))
    made = count and os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES
    return [name, *_origins(name)] if made else []


class Gallery(NamedTuple):
    """`ending` matches what follows a photo's name in the names of its files."""

    folder: str
    root: str
    ending: re.Pattern[str]

    def stem(self, photo: str) -> str:
        """Return the path of a photo's files, without their ending."""
        return relocated(photo, self.root, self.folder)

    def holds(self, path: str) -> bool:
        """Tell whether a path looks like one of this gallery's own files."""
        return bool(self.ending.search(path)) and PurePath(path).is_relative_to(self.folder)

    def existing(self, photos: Iterable[str]) -> dict[str, list[str]]:
        """Return the files of those photos that already have any."""
        # The file system may ignore letter case, so it is asked about each likely name.
        wanted: dict[str, list[str]] = {}
        folders = set()
        for photo in photos:
            stem = self.stem(photo)
            wanted.setdefault(stem.casefold(), []).append(photo)
            folders.add(os.path.dirname(stem))
        found: dict[str, list[str]] = {}
        for folder in filter(os.path.isdir, sorted(folders)):
            for ending in filter(None, map(self.ending.search, sorted(os.listdir(folder)))):
                likely = os.path.join(folder, ending.string[: ending.start()]).casefold()
                for photo in wanted.get(likely, []):
                    path = self.stem(photo) + ending[0]
                    if os.path.lexists(path) and path not in found.get(photo, []):
                        found.setdefault(photo, []).append(path)
        return found
