"""The results of an unfinished run, in an SQLite file that outlives a kill or a full disk."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress

from fastlm.batch.results import Result
from fastlm.markup import Markup

_COMMIT_SECONDS = 0.5
_TABLES = {
    "run": "identity, detector",
    "results": "path PRIMARY KEY, faces, error, stamp",
    "claims": "path",
}


class Journal:
    """Results by their photo's path."""

    def __init__(self, path: str, database: sqlite3.Connection, markup: Markup) -> None:
        self._path, self._database, self._markup = path, database, markup
        self._committed, self.begun = time.monotonic(), False

    def earlier_detector(self, identity: str) -> str | None:
        """Return the state of the detector of the run to resume, or None if it never began."""
        if not self._database.execute("SELECT * FROM sqlite_master WHERE name = 'run'").fetchone():
            return None
        row = self._database.execute("SELECT * FROM run").fetchone()
        if row and (len(row) != 2 or row[0] != identity):
            raise self.mismatch()
        return row and row[1]

    def mismatch(self) -> ValueError:
        return ValueError(
            f"{self._path} is from a run with another model, another detector or other options;"
            " use the same ones, or start again with --overwrite and no --resume"
        )

    def begin(self, identity: str, detector: str, kept: set[str], claims: Iterable[str]) -> None:
        """Forget all but the `kept` photos' results. Nothing is written before this.

        `identity` stands for all that shapes the results. `claims` are the photos whose pictures
        are this run's from now on.
        """
        execute, execute_many = self._database.execute, self._database.executemany
        for table, columns in _TABLES.items():
            if table != "results" or not kept:
                execute(f"DROP TABLE IF EXISTS {table}")
                execute(f"CREATE TABLE {table} ({columns})")
        paths = execute("SELECT path FROM results")
        stale = [row for row in paths if os.fsdecode(row[0]) not in kept]
        execute_many("DELETE FROM results WHERE path = ?", stale)
        execute_many("INSERT INTO claims VALUES (?)", ((os.fsencode(each),) for each in claims))
        execute("INSERT INTO run VALUES (?, ?)", (identity, detector))
        self.commit()
        self.begun = True

    def add(self, result: Result, stamp: str) -> None:
        """`stamp` tells the photo's file, as it was before it was read, from any other."""
        row = os.fsencode(result.path), result.table.tobytes(), os.fsencode(result.error), stamp
        self._database.execute("REPLACE INTO results VALUES (?, ?, ?, ?)", row)
        if time.monotonic() - self._committed > _COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        self._database.commit()
        self._committed = time.monotonic()

    def __getitem__(self, path: str) -> Result:
        query = "SELECT faces, error FROM results WHERE path = ?"
        table, error = self._database.execute(query, (os.fsencode(path),)).fetchone()
        return Result.from_bytes(path, table, self._markup, os.fsdecode(error))

    def finished(self, stamps: dict[str, str]) -> set[str]:
        """Return the photos that did not fail, and still have these stamps."""
        rows = self._database.execute("SELECT path, stamp FROM results WHERE length(error) = 0")
        return {photo for path, stamp in rows if stamps.get(photo := os.fsdecode(path)) == stamp}

    def claims(self) -> set[str]:
        return {os.fsdecode(path) for (path,) in self._database.execute("SELECT path FROM claims")}


@contextmanager
def open_journal(path: str, markup: Markup) -> Iterator[Journal]:
    """Lock a journal, and delete it if the block ends without an error."""
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;")
            journal = Journal(path, database, markup)
            try:
                yield journal
            finally:
                with suppress(sqlite3.Error):  # What is lost here is merely done again.
                    if journal.begun:
                        database.commit()
    except sqlite3.DatabaseError as error:
        if "locked" in str(error):
            raise OSError(f"{path} is in use by another run") from None
        damaged = not isinstance(error, sqlite3.OperationalError)
        remedy = "delete it" if damaged else "make room, then pass --resume"
        raise OSError(f"{path}: {error}; {remedy}") from None
    os.remove(path)
