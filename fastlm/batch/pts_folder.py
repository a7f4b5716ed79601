"""A collection's results as .pts files, among which people may keep labels of their own."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fastlm.batch.results import Result
from fastlm.io.annotations.finder import folded
from fastlm.io.annotations.pts import format_pts, is_pts, pts_name, pts_stems, without_number
from fastlm.io.folders import relocated
from fastlm.io.images import is_photo
from fastlm.io.output import check_folder, check_not_inputs, file_key

Finished = Callable[[str], Result | None]


class PtsFolder:
    """`a.jpg` gets `a.pts` and `a.face2.pts`, or `a.jpg.pts` if an image has a like name."""

    def __init__(self, folder: Path, photos: list[str], root: str, overwrite: bool) -> None:
        self._folder, self._overwrite = folder, overwrite
        self.journal = str(folder / "fastlm.partial")
        self._groups: dict[str, dict[str, str]] = {}  # the photos of each folder, by name
        for photo in photos:
            parent, name = os.path.split(photo)
            self._groups.setdefault(parent, {})[name] = photo
        self._root = root
        self._stems: dict[str, str] = {}
        self._old: dict[str, list[str]] = {}  # each file to replace, and the photos it may label

    def check(self, inputs: list[str], finished: Finished) -> None:
        check_folder(self._folder)
        self._old = {path: photos for group in self._groups for path, photos in self._survey(group)}
        check_not_inputs(self._old, inputs)
        for path, photos in self._old.items():
            if not self._overwrite and not self._is_own(path, map(finished, photos)):
                raise FileExistsError(
                    f"{path} already exists; move it, choose another folder or pass --overwrite"
                )

    def write(self, results: Iterable[Result]) -> None:
        """Write the files, in place of those that the last `check` found."""
        old: dict[str, list[str]] = {}
        for path, photos in self._old.items():
            for photo in photos:
                old.setdefault(photo, []).append(path)
        for result in results:
            texts = self._texts(result)
            for path in [] if result.error else old.get(result.path, []):
                # A file that may label several photos stays until each has new labels.
                self._old[path].remove(result.path)
                wanted = not self._old[path] or path in texts
                if wanted and (self._overwrite or self._is_own(path, [result])):
                    Path(path).unlink(missing_ok=True)
            for path, text in texts.items():
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "xb") as file:
                    file.write(text)

    def _texts(self, result: Result) -> dict[str, bytes]:
        stem, faces = self._stems[result.path], enumerate(result.faces.points, 1)
        return {pts_name(stem, number): format_pts(points).encode() for number, points in faces}

    def _is_own(self, path: str, results: Iterable[Result | None]) -> bool:
        """Tell whether a file holds just what this run writes there, or the start of it."""
        texts = [self._texts(result).get(path) for result in results if result]
        return os.path.isfile(path) and any(
            text.startswith(Path(path).read_bytes()) for text in texts if text
        )

    def _survey(self, source: str) -> Iterator[tuple[str, list[str]]]:
        """Name the files of one folder's photos. Yield those that exist and label no other image.

        Images that the run leaves out count too, be they beside the photos or their .pts files.
        """
        photos = self._groups[source]
        target = os.path.dirname(
            relocated(os.path.join(source, "_"), self._root, str(self._folder))
        )
        present = _names_in(target)
        images = {*photos, *filter(is_photo, [*present, *_names_in(source)])}
        labels: dict[str, list[tuple[str, str]]] = {}  # what a .pts file may call each image
        for image in images:
            for label in {image, os.path.splitext(image)[0]}:
                labels.setdefault(folded(label), []).append((label, image))
        stems = pts_stems(images)
        self._stems |= {photo: os.path.join(target, stems[name]) for name, photo in photos.items()}
        for name in sorted(filter(is_pts, present)):
            owners = _labelled_by(name, target, labels)
            if owners and owners <= photos.keys():
                yield os.path.join(target, name), [photos[owner] for owner in owners]


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:  # It is yet to be made, or its photos fail by name.
        return []


def _labelled_by(name: str, folder: str, labels: dict[str, list[tuple[str, str]]]) -> set[str]:
    """Return the images that a .pts file may belong to."""
    for stem in name[:-4], without_number(name[:-4]):
        # The file system may ignore letter case, so it is asked about other spellings.
        owners = {
            image
            for label, image in labels.get(folded(stem), [])
            if label == stem or _same_file(folder, name, label + name[len(stem) :])
        }
        if owners:
            return owners
    return set()


def _same_file(folder: str, one: str, other: str) -> bool:
    key = file_key(os.path.join(folder, one))
    return key is not None and key == file_key(os.path.join(folder, other))
