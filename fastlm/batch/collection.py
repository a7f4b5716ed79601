"""The pipeline from files to results, and from results to files."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from fastlm import __version__
from fastlm.batch.job import CROP_ENDING, OVERLAY_ENDING, Job
from fastlm.batch.threads import on_threads
from fastlm.detection.pyramid import checked_min_size
from fastlm.io.archive import digest
from fastlm.io.destinations import OneFile, PtsFolder, destination_for
from fastlm.io.journal import open_journal
from fastlm.io.listing import Listing, absolute, list_photos, locate_boxes
from fastlm.io.mirror import Mirror
from fastlm.io.output import printable
from fastlm.io.results import Result
from fastlm.model import Model, load

AnyPath = str | os.PathLike[str]

_log = logging.getLogger("fastlm")
_NO_BOXES = np.empty((0, 4), np.float32)


class Summary(NamedTuple):
    """The numbers of photos, of faces, of photos without a face and of photos that failed."""

    photos: int
    faces: int
    no_face: int
    failed: int


def align_files(
    inputs: AnyPath | Iterable[AnyPath],
    model: Model | None = None,
    *,
    boxes: AnyPath | None = None,
    detector: Callable[[np.ndarray], Any] | None = None,
    min_size: float | None = None,
    client: Any = None,
    progress: bool = False,
) -> "Collection":
    """List photo files, to be aligned as you iterate over the result or save it.

    Parameters
    ----------
    inputs : one or more paths
        Photos, folders (read recursively), glob patterns, and .txt files with a path a line.
    model : Model, optional
        By default, face68.
    boxes : path, optional
        A table with the columns image, x0, y0, x1, y1. A photo that isn't in it has no face.
    detector, min_size : optional
        As in `Model.align`. The detector is called from several threads at once.
    client : distributed.Client, optional
        Do the work on this Dask cluster, whose workers see the files under the same paths.
    progress : bool
        Show a progress bar, if standard error is a terminal.
    """
    if sum(option is not None for option in (boxes, detector, min_size)) > 1:
        raise ValueError("give only one of boxes, a detector and the bundled detector's min_size")
    if min_size is not None:
        min_size = checked_min_size(min_size)
    if not isinstance(model, Model | None):
        raise ValueError(f"the model must come from fastlm.load or fastlm.train, not {model!r:.40}")
    listing = list_photos([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    located = None if boxes is None else locate_boxes(boxes, listing)
    return Collection(Job(model or load(), detector, min_size), listing, located, client, progress)


class Collection:
    """Photos to align; see `align_files`. Iterating gives a `Result` for each, in order."""

    def __init__(
        self,
        job: Job,
        listing: Listing,
        boxes: dict[str, np.ndarray] | None,
        client: Any,
        progress: bool,
    ) -> None:
        self._job, self._boxes, self._client, self._progress = job, boxes, client, progress
        self.photos, self._root = listing

    def __len__(self) -> int:
        return len(self.photos)

    def __iter__(self) -> Iterator[Result]:
        return self._run(self._job, self.photos)

    def save(
        self,
        path: AnyPath | None = None,
        format: str | None = None,
        *,
        overlays: AnyPath | None = None,
        crops: AnyPath | None = None,
        resume: bool = False,
        overwrite: bool = False,
    ) -> Summary:
        """Align the photos and write the results. A file appears only when it is whole.

        Parameters
        ----------
        path : path, optional
            A file, or a folder for .pts files. By default, standard output.
        format : {"csv", "jsonl", "json", "npz", "pts"}, optional
            By default the path's suffix tells, and a path with none is a folder.
        overlays, crops : path, optional
            Folders for the photos with their landmarks drawn, and for aligned 112x112 faces.
        resume : bool
            Go on from where an interrupted run stopped, if there was one.
        overwrite : bool
            Replace existing output.
        """
        job = self._with_pictures(overlays, crops)
        mirrors = [mirror for mirror in (job.overlays, job.crops) if mirror]
        photos = [photo for photo in self.photos if not any(each.holds(photo) for each in mirrors)]
        markup = job.model.markup
        output = destination_for(path, format, Listing(photos, self._root), markup, overwrite)
        partial = output.journal
        unfinished = partial is not None and os.path.exists(partial)
        if resume and partial is None:
            raise ValueError("only a run that writes to a file can be resumed; give -o FILE")
        if unfinished and not (resume or overwrite):
            raise FileExistsError(f"{partial} is an unfinished run; pass --resume or --overwrite")
        if not (resume and unfinished):
            output.check(photos)
            _clear(mirrors, photos, overwrite)
        if partial is None:
            with closing(self._run(job, photos)) as results:
                return _written(results, output)
        with open_journal(partial, self._identity(job), markup, resume) as journal:
            finished = journal.finished()
            waiting = [photo for photo in photos if photo not in finished]
            if unfinished:
                output.check(waiting)
            with closing(self._run(job, waiting, len(photos) - len(waiting))) as results:
                for result in results:
                    journal.add(result)
            journal.commit()
            return _written((journal[photo] for photo in photos), output)

    def _with_pictures(self, overlays: AnyPath | None, crops: AnyPath | None) -> Job:
        job = self._job
        if overlays is not None:
            job = replace(job, overlays=Mirror(absolute(overlays), self._root, OVERLAY_ENDING))
        if crops is not None:
            # This refuses a markup that gives no crops, before the work starts.
            Result.from_bytes("", b"", job.model.markup).faces.crops([])
            job = replace(job, crops=Mirror(absolute(crops), self._root, CROP_ENDING))
        return job

    def _identity(self, job: Job) -> str:
        detector = getattr(job.detector, "__name__", type(job.detector).__name__)
        pictures = [mirror and mirror[:2] for mirror in (job.overlays, job.crops)]
        options = [__version__, job.model.checksum, detector, job.min_size, pictures]
        boxes = {ascii(photo): boxes for photo, boxes in (self._boxes or {}).items()}
        return digest({"options": repr(options)}, boxes)

    def _run(self, job: Job, photos: list[str], n_done: int = 0) -> Generator[Result, None, None]:
        boxes = self._boxes
        tasks = [(each, None if boxes is None else boxes.get(each, _NO_BOXES)) for each in photos]
        if self._client is None:
            results = on_threads(job, tasks)
        else:
            from fastlm.batch.cluster import on_cluster

            results = on_cluster(job, tasks, self._client)
        hidden = None if self._progress else True
        bar = tqdm(total=n_done + len(tasks), initial=n_done, unit=" photos", disable=hidden)
        with closing(results), bar:
            for result in results:
                if result.error:
                    bar.clear()
                    _log.warning("Skipped %s", printable(f"{result.path}: {result.error}"))
                bar.update()
                yield result


def _clear(mirrors: list[Mirror], photos: list[str], overwrite: bool) -> None:
    """Refuse or remove the pictures that an earlier run made of these photos."""
    for mirror in mirrors:
        for paths in mirror.claim(map(mirror.stem, photos), overwrite).values():
            for path in paths:
                os.remove(path)


def _written(results: Iterable[Result], output: OneFile | PtsFolder) -> Summary:
    statuses: Counter[str] = Counter()
    n_faces = 0

    def count(result: Result) -> Result:
        nonlocal n_faces
        statuses[result.status] += 1
        n_faces += len(result.table)
        return result

    output.write(map(count, results))
    return Summary(statuses.total(), n_faces, statuses["no_face"], statuses["failed"])
