"""Tables that polars scans, so that only the columns and rows asked for are held in memory."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from future_onnx.errors import BadData
from future_onnx.tables.rows import Positions
from future_onnx.tables.sources.table import Cells, Table

Result = TypeVar("Result")

_DAMAGED_PARQUET = "the file is damaged, or the files of the folder differ in their columns"


def attempt(action: Callable[[], Result], flag: str, explain: Callable[[], str]) -> Result:
    """Run `action`. Polars quotes cells in its errors, so they are neither repeated nor chained."""
    try:
        return action()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError, TypeError):
        pass
    raise BadData(f"{flag} cannot be read: {explain()}.")


class FrameTable(Table):
    """A lazy frame. `explain` says what is wrong if it turns out to be unreadable."""

    def __init__(self, flag: str, frame: pl.LazyFrame, explain: Callable[[], str]) -> None:
        self.flag, self._frame, self._explain = flag, frame, explain
        self._fields = attempt(frame.collect_schema, flag, explain).names()
        self.names, self.width = tuple(field.strip() for field in self._fields), len(self._fields)
        self.n_rows = self._collect(frame.select(pl.len())).item()

    def cells(self, columns: Sequence[int], rows: Positions | None = None) -> list[Cells]:
        fields = [self._fields[column] for column in columns]
        # By position, since polars would take some names for patterns.
        frame = self._frame.select(pl.nth(sorted(set(columns))))
        if rows is not None:
            frame = frame.head(int(rows[-1]) + 1 if len(rows) else 0)
            if 0 < len(rows) <= rows[-1]:
                wanted = pl.Series(rows, dtype=pl.get_index_type()).implode()
                frame = frame.with_row_index("\0row").filter(pl.col("\0row").is_in(wanted))
        found = self._collect(frame)
        return [found.get_column(field) for field in fields]

    def _collect(self, frame: pl.LazyFrame) -> pl.DataFrame:
        return attempt(lambda: frame.collect(engine="streaming"), self.flag, self._explain)


def from_frame(flag: str, source: Any) -> FrameTable:
    """Wrap a polars frame, or whatever offers the Arrow stream interface."""

    def explain() -> str:
        return "its query fails, or it holds a type that is no number or text"

    if isinstance(source, pl.LazyFrame):
        # A query need not give its rows in the same order twice, so it runs once.
        source = attempt(source.collect, flag, explain)
    frame = (
        source if isinstance(source, pl.DataFrame) else attempt(lambda: pl.DataFrame(source), flag, explain)
    )
    return FrameTable(flag, frame.lazy(), explain)


def from_parquet(flag: str, source: Path | bytes) -> FrameTable:
    return FrameTable(flag, pl.scan_parquet(source, glob=False), lambda: _DAMAGED_PARQUET)


def from_parquet_folder(flag: str, folder: Path) -> FrameTable:
    """Read the parts in numeric order, without the markers and checksums that Spark leaves beside them."""
    parts = [
        path
        for path in folder.rglob("*")
        if path.suffix in (".parquet", ".parq", ".pq", "")
        and path.is_file()
        and not any(name.startswith(("_", ".")) for name in path.relative_to(folder).parts)
    ]
    if not parts:
        raise BadData(f"{flag} is a folder with no Parquet files in it.")
    parts.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))
    partitioned = "=" in str(parts[0].parent.relative_to(folder))
    frame = pl.scan_parquet(parts, glob=False, hive_partitioning=partitioned)
    return FrameTable(flag, frame, lambda: _DAMAGED_PARQUET)
