"""Writing a file so that it is either whole or untouched."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any


@contextmanager
def atomic_write(path: str | os.PathLike[str], mode: str = "wb") -> Iterator[IO[Any]]:
    """Open a file that replaces `path` only when the block ends without an error.

    `mode` is "wb", or "w" for UTF-8 with untranslated newlines. A file that is replaced keeps
    its permissions, and a symbolic link keeps pointing to it.
    """
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    if os.path.exists(path) and not os.path.isfile(path):
        # A pipe or a device such as /dev/stdout must not be replaced; a folder fails here.
        with open(path, mode, **text) as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, mode.replace("w", "x"), **text) as file:
            with suppress(OSError):  # A new file, or a file system without permissions.
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        put_in_place(temporary, target)
    except OSError as error:
        if error.filename == str(temporary):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


def put_in_place(finished: str | Path, target: Path) -> None:
    """Move a file over another or, where Windows forbids that, keep it beside the other."""
    try:
        os.replace(finished, target)
    except PermissionError:
        os.rename(finished, kept := target.with_stem(f"{target.stem}-{os.urandom(3).hex()}"))
        raise OSError(f"{target} is in use or read-only, so the new file is {kept.name}") from None
