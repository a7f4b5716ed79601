"""The options and checks that commands share."""

import os
import tempfile
from pathlib import Path

import click

PATH = click.Path(path_type=Path)


def _limit_threads(ctx: click.Context, parameter: click.Parameter, count: int | None) -> None:
    if count is not None:
        from fastlm import set_threads

        set_threads(count)


model_option = click.option(
    "--model",
    "model_name",
    default="face68",
    metavar="MODEL",
    help="A model file, or face68 (the default), face68-sparse or face68-clm.",
)
threads_option = click.option(
    "--threads",
    type=click.IntRange(min=1),
    metavar="N",
    callback=_limit_threads,
    expose_value=False,
    help="Use at most this many threads. By default, all cores.",
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace existing output.")


def check_output(path: Path, overwrite: bool) -> None:
    """Refuse, before the work starts, a file that can't or mustn't be written."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give -o a file name")
    if path.is_file() and not overwrite:
        raise FileExistsError(f"{path} already exists; choose another name, or pass --overwrite")
    if path.is_file() or not path.exists():
        try:
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
        except OSError as error:
            raise OSError(f"{path} cannot be written: {error.strerror}") from None


def check_picture(path: Path, overwrite: bool) -> None:
    """Like `check_output`, for a picture."""
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise ValueError(f"{path}: a picture's name must end in .png or .jpg")
    check_output(path, overwrite)


def describe(error: Exception) -> str:
    """Put an error on one line."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(str(error).splitlines())
