"""Where a collection's results go: a stream, one file, or a folder of .pts files.

Each has the path of its `journal` (None if it can't be resumed), `check(inputs, finished)`, which
changes nothing and refuses to go on if an input or something unasked would be replaced, and
`write(results)`. `finished` gives a photo's result, if the run already has it.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

from fastlm.batch.listing import absolute
from fastlm.batch.pts_folder import Finished, PtsFolder
from fastlm.batch.results import WRITERS, Result, with_names
from fastlm.faces.columns import Columns
from fastlm.io.atomic import atomic_write
from fastlm.io.output import check_output


class OneFile:
    """A file, a pipe or a device, or standard output if there is no path."""

    def __init__(self, path: Path | None, format: str, extra: Columns, overwrite: bool) -> None:
        self._path, self._format, self._extra, self._overwrite = path, format, extra, overwrite
        self.journal = None if _is_stream(path) else f"{path}.partial"

    def check(self, inputs: list[str], finished: Finished) -> None:
        if self._path is not None:
            check_output(self._path, self._overwrite, inputs)

    def write(self, results: Iterable[Result]) -> None:
        named = with_names(results, os.path.dirname(self.journal) if self.journal else os.getcwd())
        sys.stdout.flush()
        with atomic_write(self._path) if self._path else nullcontext(sys.stdout.buffer) as file:
            WRITERS[self._format](named, self._extra, file)
            file.flush()


def _is_stream(path: Path | None) -> bool:
    return path is None or (path.exists() and not path.is_file() and not path.is_dir())


def destination_for(
    path: str | os.PathLike[str] | None,
    format: str | None,
    photos: list[str],
    root: str,
    extra: Columns,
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
        return OneFile(target, format, extra, overwrite)
    if format != "pts":
        raise ValueError(f"the format must be one of {', '.join(WRITERS)} or pts, not {format!r}")
    if target is None or (target.exists() and not target.is_dir()):
        raise ValueError(".pts files need a folder; give -o FOLDER")
    if extra.names:
        raise ValueError(".pts files hold only points; for more columns, write a .csv file")
    return PtsFolder(target, photos, root, overwrite)
