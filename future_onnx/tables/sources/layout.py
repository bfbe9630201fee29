"""What the first lines of a delimited file say about the rest."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from future_onnx.tables.sources.spelling import EITHER_WAY, counts_up, is_number, is_word

NO_SEPARATOR = "\x1f"
_SEPARATORS = "\t;|,"  # a tie goes against the comma, which may be a decimal mark
_MAX_TITLE_ROWS = 20
_SAMPLED_CELLS = 5_000

Record = list[str]


@dataclass(frozen=True)
class Expected:
    """How to know a header. A first row that is not shown to be one is data, and is never printed."""

    is_name: Callable[[str], bool]  # true of the column names that the user, the model or custom gave
    is_id_list: bool = False  # only such a name shows a header; without one, a line is one cell


@dataclass(frozen=True)
class Layout:
    separator: str
    width: int
    names: tuple[str, ...] | None
    n_skipped: int  # lines before the first row of data
    decimal_mark: str | None


def find_layout(lines: Sequence[str], expected: Expected) -> Layout:
    """Return the layout of a file that starts with `lines`, of which some are not blank."""
    layout = _split(lines, _separator(lines), expected)
    return _split(lines, NO_SEPARATOR, expected) if expected.is_id_list and not layout.names else layout


def _split(lines: Sequence[str], separator: str, expected: Expected) -> Layout:
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator)
    starts, records, start = [], [], 0
    for record in reader:
        if any(map(str.strip, record)):
            starts.append(start)
            records.append(record)
        start = reader.line_num
    starts.append(start)

    # A tie goes to the later lines, since titles come first.
    widths = Counter(len(record) for record in reversed(records) if len(record) > 1)
    width = widths.most_common(1)[0][0] if widths else 1
    n_sampled = max(5, _SAMPLED_CELLS // width)
    names, first = None, 0
    for at, record in enumerate(records[:_MAX_TITLE_ROWS]):
        below = [row for row in records[at + 1 : at + 1 + n_sampled] if len(row) == width]
        if _may_be_title(record, width):
            continue
        if _is_header(header := _aligned(record, below, width), below, expected):
            names, first = tuple(header), at + 1
        break
    mark = _decimal_mark(records[first : first + n_sampled])
    return Layout(separator, len(names) if names else width, names, starts[first], mark)


def _separator(lines: Sequence[str]) -> str:
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]

    def n_agreeing(separator: str) -> int:
        return max(Counter(filter(None, (line.count(separator) for line in unquoted))).values(), default=0)

    best = max(_SEPARATORS, key=n_agreeing)
    return best if n_agreeing(best) else ","


def _may_be_title(record: Record, width: int) -> bool:
    """A title fills few cells, whether or not a spreadsheet padded it to the table's width."""
    n_filled = sum(map(bool, map(str.strip, record)))
    return width > 1 and (
        n_filled == 1 or 2 * n_filled <= width or (record[0].startswith("#") and len(record) != width)
    )


def _aligned(record: Record, below: list[Record], width: int) -> Record:
    """Square a header with rows that end in a separator, or start with R's row names."""
    names = [name.strip() for name in record]
    if len(names) == width - 1 and below:
        if not any(row[-1].strip() for row in below):
            return [*names, ""]
        if [row[0] for row in below] == [str(number + 1) for number in range(len(below))]:
            return ["", *names]
    return names[:width] if not any(names[width:]) else names


def _is_header(names: Record, below: list[Record], expected: Expected) -> bool:
    columns = list(zip(*below, strict=True))
    columns += [()] * (len(names) - len(columns))
    pairs = list(zip(names, columns, strict=False))

    def stands_out(name: str, cells: Sequence[str]) -> bool:
        return is_word(name) and any(map(is_number, cells)) and not any(map(is_word, cells))

    known = [(name, cells) for name, cells in pairs if expected.is_name(name) and name not in cells]
    if numbers := [name for name in names if is_number(name)]:
        if any(stands_out(*pair) for pair in known):
            return True
        if not (len(numbers) >= 3 and counts_up(numbers)):
            return False
        if numbers[0] == "0" and len(numbers) >= max(4, len(names) - 1):
            return not expected.is_id_list  # what pandas writes for an array
    # One word above numbers may be a stray cell.
    return bool(known) or (not expected.is_id_list and sum(stands_out(*pair) for pair in pairs) >= 2)


def _decimal_mark(records: list[Record]) -> str | None:
    """Return the mark, if the numbers that can be read in only one way all agree on it."""
    cells = (cell.strip() for record in records for cell in record)
    marks = {
        found[1]
        for cell in cells
        if (found := re.search(r"([.,])\d+([eE][+-]?\d+)?$", cell))
        and cell.count(found[1]) == 1
        and is_number(cell)
        and not re.match(EITHER_WAY, cell)
    }
    return marks.pop() if len(marks) == 1 else None
