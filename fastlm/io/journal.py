"""The results of an unfinished run, in an SQLite file that outlives a kill or a full disk."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from fastlm.io.results import Result
from fastlm.markup import Markup

_COMMIT_SECONDS = 0.5


class Journal:
    """Results by their photo's path."""

    def __init__(self, database: sqlite3.Connection, markup: Markup) -> None:
        self._database, self._markup = database, markup
        self._committed = time.monotonic()

    def add(self, result: Result) -> None:
        row = os.fsencode(result.path), result.table.tobytes(), os.fsencode(result.error)
        self._database.execute("REPLACE INTO results VALUES (?, ?, ?)", row)
        if time.monotonic() - self._committed > _COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        self._database.commit()
        self._committed = time.monotonic()

    def __getitem__(self, path: str) -> Result:
        query = "SELECT faces, error FROM results WHERE path = ?"
        table, error = self._database.execute(query, (os.fsencode(path),)).fetchone()
        return Result.from_bytes(path, table, self._markup, os.fsdecode(error))

    def finished(self) -> set[str]:
        """Return the photos that need no second try."""
        rows = self._database.execute("SELECT path FROM results WHERE length(error) = 0")
        return {os.fsdecode(path) for (path,) in rows}


@contextmanager
def open_journal(path: str, identity: str, markup: Markup, resume: bool) -> Iterator[Journal]:
    """Lock a journal, and delete it if the block ends without an error.

    Without `resume` it is emptied. `identity` stands for all that shapes the results.
    """
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;"
                "CREATE TABLE IF NOT EXISTS run (identity);"
                "CREATE TABLE IF NOT EXISTS results (path PRIMARY KEY, faces, error);"
            )
            earlier = database.execute("SELECT identity FROM run").fetchone()
            if not resume or earlier is None:
                database.execute("DELETE FROM results")
                database.execute("REPLACE INTO run (rowid, identity) VALUES (1, ?)", (identity,))
            elif earlier != (identity,):
                raise ValueError(
                    f"{path} is from a run with another model or other options;"
                    " use the same ones, or start again with --overwrite and no --resume"
                )
            database.commit()
            try:
                yield Journal(database, markup)
            finally:
                with suppress(sqlite3.Error):  # What is lost here is merely done again.
                    database.commit()
    except sqlite3.DatabaseError as error:
        if "locked" in str(error):
            raise OSError(f"{path} is in use by another run") from None
        damaged = not isinstance(error, sqlite3.OperationalError)
        remedy = "delete it" if damaged else "make room, then pass --resume"
        raise OSError(f"{path}: {error}; {remedy}") from None
    os.remove(path)
