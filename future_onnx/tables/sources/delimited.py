"""CSV and its kin. Every cell is read as text, so ids keep their zeros and `NA` can be a category."""

import csv
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from future_onnx.errors import BadData
from future_onnx.tables.rows import Positions
from future_onnx.tables.sources.frames import FrameTable, attempt
from future_onnx.tables.sources.layout import NO_SEPARATOR, Expected, Layout, find_layout
from future_onnx.tables.sources.table import Cells

_HEAD_LINES = 100
_MAX_HELD_BYTES = 100_000_000  # a larger file is scanned again when needed, and not kept
_NOT_TEXT = (
    "it is neither UTF-8 text nor Parquet, or its compression is damaged. "
    'From a spreadsheet, save it as "CSV UTF-8"'
)


class DelimitedTable(FrameTable):
    """A text file, without its titles and its blank rows."""

    def __init__(self, flag: str, source: Path | bytes, expected: Expected) -> None:
        self.flag, self._source, self._line_end = flag, source, "\n"
        head = self._head()
        if len(head) == 1 and "\r" in head[0]:
            self._line_end = "\r"
            head = self._head()
        if not any(map(str.strip, head)):
            raise BadData(f"{flag} is empty.")
        self._layout = layout = self._find_layout(head, expected)
        self._skipped = tuple(filter(None, map(str.strip, head[: layout.n_skipped])))

        frame = self._scan(is_bare=len(head) < _HEAD_LINES and not any(head[layout.n_skipped :]))
        self._held: pl.DataFrame | None = None
        if (len(source) if isinstance(source, bytes) else source.stat().st_size) <= _MAX_HELD_BYTES:
            whole = attempt(frame.collect, flag, self._diagnose)
            self._held = whole.filter(self._is_filled(whole.lazy()))
            frame = self._held.lazy()
        else:
            frame = frame.filter(self._is_filled(frame))
        super().__init__(flag, frame, self._diagnose)
        self.names, self.width, self.decimal_mark = layout.names, layout.width, layout.decimal_mark

        # Polars pads a short row with gaps, which would pass for missing values.
        has_gaps = self._collect(frame.select(pl.nth(self.width - 1).has_nulls())).item()
        if has_gaps and (problem := self._ragged_line()):
            raise BadData(f"{flag} cannot be read: {problem}.")

    @property
    def headings(self) -> tuple[str, ...]:
        return self._skipped

    def cells(self, columns: Sequence[int], rows: Positions | None = None) -> list[Cells]:
        if self._held is not None and rows is None:
            return [self._held.to_series(column) for column in columns]
        return super().cells(columns, rows)

    def place(self, row: int) -> str:
        n_breaks = pl.exclude("record").str.count_matches(self._line_end, literal=True).sum()
        n_above = sum(self._collect(self._frame.head(row).select(n_breaks)).row(0))  # inside quoted cells
        record = self._collect(self._frame.select("record").slice(row, 1)).item()
        return f"line {self._layout.n_skipped + record + n_above + 1}"

    def _head(self) -> list[str]:
        lines = attempt(self._lines().head(_HEAD_LINES).collect, self.flag, lambda: _NOT_TEXT)
        head: list[str] = lines.to_series().fill_null("").to_list()
        if any("\0" in line for line in head):
            raise BadData(f"{self.flag} cannot be read: {_NOT_TEXT}.")
        return head

    def _find_layout(self, head: list[str], expected: Expected) -> Layout:
        with suppress(csv.Error):
            return find_layout(head, expected)
        raise BadData(f"{self.flag} cannot be read: its first lines are not those of a CSV file.")

    def _lines(self) -> pl.LazyFrame:
        return pl.scan_csv(
            self._source, has_header=False, separator=NO_SEPARATOR, quote_char=None, eol_char=self._line_end,
            schema={"line": pl.String}, truncate_ragged_lines=True, raise_if_empty=False, glob=False,
        )  # fmt: skip

    def _scan(self, is_bare: bool) -> pl.LazyFrame:
        """Return the cells, and after them each row's number among all records, blank ones included."""
        layout = self._layout
        schema = {f"column_{column + 1}": pl.String for column in range(layout.width)}
        frame = pl.LazyFrame(schema=schema) if is_bare else pl.scan_csv(
            self._source, has_header=False, separator=layout.separator, eol_char=self._line_end,
            skip_lines=layout.n_skipped, schema=schema, null_values=[""], glob=False,
        )  # fmt: skip
        return frame.with_row_index("record").select(*schema, "record")

    def _is_filled(self, frame: pl.LazyFrame) -> pl.Expr:
        """Return a test for rows that are not blank.

        One expression over thousands of columns exhausts polars' memory, so a few of them find candidates.
        """
        width = self._layout.width
        some = pl.nth(list(range(0, width, 1 + width // 8)))
        is_candidate = pl.all_horizontal(some.fill_null("").str.strip_chars() == "")
        candidates = attempt(frame.filter(is_candidate).collect, self.flag, self._diagnose)
        blank = candidates["record"]
        if len(blank):
            is_blank = candidates.select(pl.exclude("record").fill_null("").str.strip_chars() == "")
            blank = blank.filter(np.asarray(is_blank.to_numpy().all(axis=1)))
        return ~pl.col("record").is_in(blank.implode())

    def _ragged_line(self) -> str | None:
        """Describe the first line that has the wrong number of cells, or leaves a quote open."""
        layout, line = self._layout, pl.col("line")
        is_odd = line.str.count_matches('"', literal=True) % 2
        n_cells = line.str.replace_all(r'"[^"]*"', "").str.count_matches(layout.separator, literal=True) + 1
        lines = self._lines().with_row_index("number", 1).slice(layout.n_skipped)
        counts = lines.filter(line.str.strip_chars(f" {layout.separator}") != "").select(
            "number", n_cells=n_cells, is_odd=is_odd, is_open=is_odd.cum_sum() % 2
        )
        found = attempt(counts.collect, self.flag, lambda: _NOT_TEXT)
        ragged = found.filter(pl.col("n_cells") != layout.width, is_odd=0, is_open=0)
        if len(ragged):
            number, n_found = ragged.row(0)[:2]
            return (
                f"line {number} has {n_found} cell{'s' * (n_found != 1)} where the table has {layout.width}. "
                "Remove totals and notes, and put quotes around cells that hold the separator"
            )
        if len(found) and found["is_open"][-1]:
            return f"a quote on line {found.filter(is_odd=1)['number'][-1]} is never closed"
        return None

    def _diagnose(self) -> str:
        return (
            self._ragged_line() or "a cell has a stray quote. Put quotes around it, and double those inside"
        )
