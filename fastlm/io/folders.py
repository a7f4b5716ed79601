"""Walking through a folder, and repeating its layout in another."""

import os
from collections.abc import Iterable, Iterator


def walk(
    root: str, *, once: bool, unreadable: list[str] | None = None
) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder with the names of its files, in order, leaving out hidden entries.

    Links are followed unless they make a loop or, with `once`, lead to a folder already seen.
    A folder that can't be read raises an OSError, or is added to `unreadable`.
    """
    entered = set()

    def visit(folder: str) -> Iterator[tuple[str, list[str]]]:
        if (real := os.path.realpath(folder)) in entered:
            return
        try:
            with os.scandir(folder) as scan:
                entries = sorted((e.name, _is_folder(e)) for e in scan if e.name[0] != ".")
        except OSError:
            if unreadable is None:
                raise
            unreadable.append(folder)
            return
        entered.add(real)
        yield folder, [name for name, is_folder in entries if not is_folder]
        for name, is_folder in entries:
            if is_folder:
                yield from visit(os.path.join(folder, name))
        if not once:
            entered.remove(real)

    return visit(root)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # `entry.is_dir()` raises for a link that loops.
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def common_folder(folders: Iterable[str]) -> str:
    """Return the deepest folder that holds these absolute ones, or "" if their drives differ."""
    try:
        return os.path.commonpath(sorted(folders))
    except ValueError:
        return ""


def relocated(path: str, root: str, folder: str) -> str:
    """Return what a path under `root` would be under `folder`. With no root, drives are folders."""
    # Cut by length: on Windows, the path may spell the root in another letter case.
    rest = path[len(os.path.join(root, "")) :] if root else path.replace(":", "").lstrip("\\?.")
    return os.path.join(folder, rest)
