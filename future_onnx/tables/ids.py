"""Lists of ids, and the rows that they own."""

import io
import os
import re
from collections.abc import Set
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from converters.ensemble import Flags
from future_onnx.errors import BadData
from future_onnx.tables.binding import expected_names
from future_onnx.tables.options import TableOptions
from future_onnx.tables.rows import Positions
from future_onnx.tables.sources.cells import as_series, holds_numbers
from future_onnx.tables.sources.layout import Expected
from future_onnx.tables.sources.opening import Source, flat_array, open_table
from future_onnx.tables.sources.spelling import name_key
from future_onnx.tables.sources.table import ArrayTable, Cells, Table

if TYPE_CHECKING:
    import polars as pl

_FLAG = "--forget-ids"
_HEADING = re.compile(r"([a-z]+_)*ids?")  # strict, since an id taken for a header would not be forgotten


@dataclass(frozen=True, repr=False)
class IdList:
    """Distinct ids in the order given."""

    ids: "pl.Series"
    table: Table
    rows: Positions  # (ids,) where each first appears in `table`

    def place(self, at: int) -> str:
        return self.table.place(int(self.rows[at]))


def read_ids(source: Source, id_column: str | None) -> IdList:
    """Read one id a line, a table that has `id_column`, or a sequence."""
    if isinstance(source, str | os.PathLike | io.IOBase) or hasattr(source, "columns"):

        def is_name(name: str) -> bool:
            key = name_key(name)
            return (key == name_key(id_column or "id") and not key.isdecimal()) or bool(
                _HEADING.fullmatch(key)
            )

        table = open_table(source, _FLAG, Expected(is_name, is_id_list=True))
    else:
        values = list(source) if isinstance(source, Set | tuple | range) else source
        table = ArrayTable(_FLAG, [flat_array(values, _FLAG)], None)
    column = table.find(id_column) if id_column and table.names else None
    if column is None and table.width > 1:
        raise BadData(
            f"{_FLAG} has {table.width} columns, and none has the name given to --id-column. "
            "Write one id on each line."
        )
    ids = as_series(table.cells([column or 0])[0]).str.strip_chars()
    if (ids == "").any():
        raise BadData(f"{_FLAG}, {table.place((ids == '').arg_true()[0])}: the id is empty.")
    rows = ids.is_first_distinct().arg_true()
    return IdList(ids.gather(rows), table, rows.to_numpy().astype(np.intp))


def match_ids(data: Source, forget_ids: Source, options: TableOptions) -> Flags:
    """Return, for each distinct id in the order given, whether it owns a row of `data`. Needs no model."""
    table = open_table(data, "--data", expected_names(options))
    column = table.find(options.id_column) if options.id_column else None
    if column is None:
        raise BadData("--id-column must name the column of --data that holds the ids.")
    return find_ids(read_ids(forget_ids, options.id_column).ids, table, column)[1]


def find_ids(wanted: Cells, table: Table, column: int) -> tuple[Positions, Flags]:
    """Return the rows that these ids own, and for each id whether it owns any.

    Text is compared as text, so 007 is not 7. A column stored as numbers has already lost its zeros.
    """
    cells = table.cells([column])[0]
    ids, owners = as_series(wanted).str.strip_chars(), as_series(cells).str.strip_chars()
    if holds_numbers(cells):
        ids = without_padding(ids)
    is_owned = owners.is_in(ids.filter(ids != "").implode())
    return np.flatnonzero(is_owned.to_numpy()), ids.is_in(owners.filter(is_owned).implode()).to_numpy()


def without_padding(ids: "pl.Series") -> "pl.Series":
    """Return 7 for 007 and for 7.0."""
    return ids.str.strip_chars().str.replace(r"^0*(\d+?)(?:\.0+)?$", "${1}")
