"""From a text file to rows of cells, which `csv` splits, and from those to numbers."""

import array
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from soromox.analysis.recordings._sheet import Column, Samples, Sheet

__all__ = ["HEAD_ROWS", "Row", "Table"]

HEAD_ROWS = 200  # The headings must be among as many rows that are not empty.
_DELIMITERS = "\t;, "  # Of those that part a row, the first counts.
_BLANKS = ("", "na", "n/a", "#n/a", "null", "none")

Row = list[str]


class Table:
    """A text file. `head` holds its first rows that are not empty."""

    def __init__(self, path: str) -> None:
        self.path, self.lines = path, Path(path).read_text("utf-8-sig").split("\n")
        # Titles need not look like the table, so a late row of numbers gives the dialect.
        first_lines = list(itertools.islice(filter(str.strip, self.lines), HEAD_ROWS))
        has_numbers = lambda x: bool(re.match(r"(?!#)(?=.*\d).*[\t;, ]", x))
        sample, sniffer = max(reversed(first_lines), key=has_numbers), csv.Sniffer()
        sniffer.preferred = list(_DELIMITERS)
        self.delimiter = sniffer.sniff(sample[:500], _DELIMITERS).delimiter
        self.keep(0, len(self.lines))

    def keep(self, start: int, stop: int) -> None:
        """Narrow the table to these lines."""
        del self.lines[stop:]
        rows = ((line, row) for line, row in self._rows(start) if "".join(row).strip())
        self._head = dict(itertools.islice(rows, HEAD_ROWS))
        self.head = [[cell.strip() for cell in row] for row in self._head.values()]

    def sheet(self, columns: list[Column], first: int, has_short_rows: bool = True) -> Sheet:
        """The samples start at row `first` of the head. A short row leaves out its last blanks."""
        start = [*self._head, len(self.lines) + 1][first] - 1
        read = lambda indices: self._numbers(sheet, indices, start, has_short_rows)
        sheet: Sheet = Sheet(self.path, columns, read)
        return sheet

    def _rows(self, start: int) -> Iterator[tuple[int, Row]]:
        """Each with the number of the line in which it starts."""
        lines = map(str.strip, self.lines[start:]) if self.delimiter == " " else self.lines[start:]
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        line = start + 1
        try:
            for row in reader:
                yield line, row or [""]
                line = start + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"In '{self.path}', line {line}: {error}.") from None

    def _numbers(self, sheet: Sheet, indices: Sequence[int], start: int, short: bool) -> Samples:
        values, lines, width = array.array("d"), array.array("q"), len(sheet.columns)
        has_comma = re.compile(r",(?<=\d,)\d").search
        mark = "," if self.delimiter != "," and any(map(has_comma, self.lines[start:])) else "."
        # In a table of nothing but markers, a whole row of blanks is a sample that saw none.
        only_markers = all(x.axis for x in sheet.columns) if sheet.has_headings else not width % 3
        for line, row in self._rows(start):
            if len(row) != width or row[0][:1] in "#":
                is_empty = not "".join(row).strip() and not (only_markers and len(row) >= width)
                if is_empty or row[0].partition(" ")[0] == "#":  # That starts a comment.
                    continue
                if "".join(row[width:]).strip() or (len(row) < width and not short):
                    hint = " Decimal commas need semicolons between the cells." * (len(row) > width)
                    raise sheet.error(f"it has {len(row)} cells, and not {width}.{hint}", line)
                row += [""] * (width - len(row))
            lines.append(line)
            for k in indices:
                try:
                    values.append(_number(row[k], mark))
                except ValueError:
                    cell = f"{row[k][:40]!r} under {sheet.columns[k].heading or k!r}"
                    fault = f"{cell} is not a plain number with the decimal mark {mark!r}."
                    raise sheet.error(fault, line) from None
        return Samples(np.frombuffer(values).reshape(-1, len(indices)), np.array(lines))


def _number(cell: str, mark: str) -> float:
    """Beside decimal commas, a point might group the thousands, so it is refused."""
    text = cell if mark == "." else cell.replace(".", "?").replace(",", ".")
    try:
        return float(text)
    except ValueError:
        return np.nan if text.strip().lower() in _BLANKS else float(text.replace("\u2212", "-"))
