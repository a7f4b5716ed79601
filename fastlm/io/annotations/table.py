"""CSV and TSV: one row for each object, under a header."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fastlm.io.annotations.records import (
    Record,
    format_numbers,
    image_name,
    image_path,
    off_minus_one,
    parse_numbers,
    read_text,
    without_minus_one,
)
from fastlm.io.atomic import atomic_write

BOX_COLUMNS = ("box_x0", "box_y0", "box_x1", "box_y1")

_IMAGE_COLUMNS = (
    *("image", "image_path", "image_name", "image_file", "img"),
    *("filename", "file_name", "file", "path"),
    "id",  # ml-morph's name for it; last, as it is more often a number.
)
_TITLE_LINES = 50
_NUMBERED = re.compile(r"([xy])_?(\d{1,9})")
_NAMED = re.compile(r"(.+_|.*\d)([xy])")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# A comma that cannot be a thousands separator.
_DECIMAL_COMMA = re.compile(r"[-+]?(\d*,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+)([eE][-+]?\d+)?")


def guard_name(name: str) -> str:
    """Keep a spreadsheet from running a file name as a formula. It still names the same file."""
    return f"./{name}" if name.startswith(_FORMULA_STARTS) else name


def point_columns(n_points: int) -> list[str]:
    """Return the column names x0, y0, x1, y1 and so on."""
    return [f"{axis}{index}" for index in range(n_points) for axis in "xy"]


class Table:
    """A delimited file with an image column. `columns` maps normalised names to positions."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = read_text(path)
        self._header_line, self._delimiter, names = self._find_header()
        self.origin = f"{path}:{self._header_line}"
        self._width = len(names)
        self.columns: dict[str, int] = {}
        for position, name in enumerate(names):
            if name and self.columns.setdefault(name, position) != position:
                raise ValueError(f"{self.origin}: the column {name!r} appears twice")
        self._image = next(self.columns[name] for name in _IMAGE_COLUMNS if name in self.columns)

    def _lines(self) -> Iterator[str]:
        return io.StringIO(self._text, newline="")

    def _find_header(self) -> tuple[int, str, list[str]]:
        lines = list(enumerate(itertools.islice(self._lines(), _TITLE_LINES), 1))
        for wanted in (_IMAGE_COLUMNS[:-1], _IMAGE_COLUMNS):  # A title may well hold "ID".
            for (number, line), delimiter in itertools.product(lines, ",;\t|"):
                names = [_column_name(cell) for cell in line.split(delimiter)]
                if sum(map(bool, names)) >= 3 and any(name in wanted for name in names):
                    cells = next(self._parse(iter([line]), delimiter, number - 1))[1]
                    return number, delimiter, [_column_name(cell) for cell in cells]
        raise ValueError(f"{self.path}: found no header row such as image,x0,y0,x1,y1")

    def _parse(
        self, lines: Iterator[str], delimiter: str, offset: int
    ) -> Iterator[tuple[str, list[str]]]:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        start = offset + 1
        try:
            for cells in reader:
                yield f"{self.path}:{start}", cells
                start = offset + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"{self.path}:{start}: {error}") from None

    def _cells(self) -> Iterator[tuple[str, list[str]]]:
        lines = itertools.islice(self._lines(), self._header_line, None)
        status = self.columns.get("status")
        for origin, cells in self._parse(lines, self._delimiter, self._header_line):
            if not any(cell.strip() for cell in cells):
                continue
            if status is not None and status < len(cells):
                failed = cells[status].strip().lower() != "ok"
                if failed and not any(self._has_number(cell) for cell in cells[status + 1 :]):
                    continue
            if len(cells) < self._width or any(cell.strip() for cell in cells[self._width :]):
                raise ValueError(f"{origin}: {len(cells)} cells, but the header has {self._width}")
            yield origin, cells

    @staticmethod
    def _has_number(cell: str) -> bool:
        return any(map(str.isdigit, cell))

    def rows(self, positions: list[int]) -> Iterator[tuple[str, str, np.ndarray]]:
        """Yield the origin, the image name and the numbers at `positions` of each row."""
        decimal_comma = any(
            "," in cells[position] and _DECIMAL_COMMA.fullmatch(cells[position].strip())
            for _, cells in self._cells()
            for position in positions
        )
        for origin, cells in self._cells():
            words = [cells[position] for position in positions]
            if decimal_comma:
                if dotted := next((word for word in words if "." in word), None):
                    raise ValueError(
                        f"{origin}: {dotted[:40]!r} has a point, but other numbers have a decimal"
                        " comma; use one decimal mark and no thousands separator"
                    )
                words = [word.replace(",", ".") for word in words]
            numbers = parse_numbers(words, origin)
            if not (name := cells[self._image].strip()):
                raise ValueError(f"{origin}: the image name is empty")
            yield origin, name, numbers


def _column_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.lower()).strip("_")


def _point_positions(table: Table) -> list[int]:
    """Find x and y of each landmark: numbered columns by number, named ones as they come."""
    numbered: dict[int, dict[str, int]] = {}
    named: dict[str, dict[str, int]] = {}
    for name, position in table.columns.items():
        if match := _NUMBERED.fullmatch(name):
            numbered.setdefault(int(match[2]), {})[match[1]] = position
        elif (match := _NAMED.fullmatch(name)) and match[1] not in ("box_", "bbox_"):
            named.setdefault(match[1], {})[match[2]] = position
    if numbered and named:
        raise ValueError(
            f"{table.origin}: both numbered (x{min(numbered)}) and named ({next(iter(named))}x)"
            " columns could be landmarks; rename those that are not"
        )
    pairs = [*sorted(numbered.items()), *named.items()]
    if not pairs:
        raise ValueError(
            f"{table.origin}: found no landmark columns such as x0,y0 or nose_x,nose_y"
        )
    for key, pair in pairs:
        if len(pair) != 2:
            raise ValueError(f"{table.origin}: landmark {key} lacks its x or its y column")
    return [pair[axis] for _, pair in pairs for axis in "xy"]


def read(path: Path) -> Iterator[Record]:
    """Read a table of landmarks."""
    table = Table(path)
    box = [table.columns[name] for name in BOX_COLUMNS if name in table.columns]
    if 0 < len(box) < 4:
        raise ValueError(f"{table.origin}: a box needs all of {', '.join(BOX_COLUMNS)}")
    for origin, name, numbers in table.rows(box + _point_positions(table)):
        points = without_minus_one(numbers[len(box) :].reshape(-1, 2))
        yield Record(origin, image_path(name, path.parent), points, numbers[:4] if box else None)


def write(records: list[Record], path: Path) -> None:
    """Write a table, with tabs if the path ends in .tsv."""
    box_columns = BOX_COLUMNS if any(record.box is not None for record in records) else ()
    with atomic_write(path, "w") as file:
        writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        writer.writerow(["image", *box_columns, *point_columns(len(records[0].points))])
        for _, image, points, box, _ in records:
            sides = [""] * len(box_columns) if box is None else format_numbers(box, "")
            name = guard_name(image_name(image, path.parent))
            writer.writerow([name, *sides, *format_numbers(off_minus_one(points), "")])
