"""Files made for each photo, in a folder that mirrors the photos' own folders."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple


class Mirror(NamedTuple):
    """`ending` matches what follows a photo's name in the names of its files."""

    folder: str
    root: str
    ending: re.Pattern[str]

    def stem(self, photo: str) -> str:
        """Return the path of a photo's files, without their ending."""
        return os.path.join(self.folder, photo.removeprefix(os.path.join(self.root, "")))

    def holds(self, path: str) -> bool:
        """Tell whether a path looks like one of this mirror's own files."""
        return path.startswith(os.path.join(self.folder, "")) and bool(self.ending.search(path))

    def claim(self, stems: Iterable[str], overwrite: bool) -> dict[str, list[str]]:
        """Make the folder. Return the files that stems already have, or refuse if there are any."""
        os.makedirs(self.folder, exist_ok=True)
        # The file system may ignore letter case, so it is asked about each likely name.
        wanted: dict[str, list[str]] = {}
        folders = set()
        for stem in stems:
            wanted.setdefault(stem.casefold(), []).append(stem)
            folders.add(os.path.dirname(stem))
        found: dict[str, list[str]] = {}
        for folder in filter(os.path.isdir, sorted(folders)):
            for ending in filter(None, map(self.ending.search, sorted(os.listdir(folder)))):
                likely = os.path.join(folder, ending.string[: ending.start()]).casefold()
                for stem in wanted.get(likely, []):
                    path = stem + ending[0]
                    if os.path.lexists(path) and path not in found.get(stem, []):
                        found.setdefault(stem, []).append(path)
        if found and not overwrite:
            path = next(iter(found.values()))[0]
            raise FileExistsError(f"{path} already exists; choose another folder or --overwrite")
        return found
