"""Checks before a long job, and its errors in words."""

import os
import tempfile
from pathlib import Path


def check_output(path: Path, overwrite: bool) -> None:
    """Refuse, before the work starts, a file that can't or mustn't be written."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give a file name")
    if path.is_file() and not overwrite:
        raise FileExistsError(f"{path} already exists; choose another name, or pass --overwrite")
    if path.is_file() or not path.exists():
        try:
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
        except OSError as error:
            raise OSError(f"{path} cannot be written: {error.strerror}") from None


def describe(error: Exception) -> str:
    """Put an error on one line."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(str(error).splitlines())


def printable(text: str) -> str:
    """Spell out the control characters in a name, which would steer a terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
