"""From the user's tables to the rows of a request."""

from typing import Any

import numpy as np

from converters.model import Model
from future_onnx.tables.options import TableOptions
from future_onnx.tables.results import Binding, Request
from future_onnx.tables.rows import Rows

Source = Any


def read_request(
    model: Model, *, forget: Source = None, retain: Source = None, holdout: Source = None,
    data: Source = None, forget_ids: Source = None, options: TableOptions = TableOptions(), seed: int = 0,
) -> Request:  # fmt: skip
    """Read clean CSV files or arrays whose columns are in the model's order."""
    if data is not None or forget_ids is not None:
        raise NotImplementedError
    rows, binding = read_rows(model, forget, options)
    others = [None if s is None else read_rows(model, s, options)[0] for s in (retain, holdout)]
    return Request(rows, others[0], others[1], binding)


def read_rows(model: Model, source: Source, options: TableOptions = TableOptions()) -> tuple[Rows, Binding]:
    """Read all rows of one table, in order."""
    if isinstance(source, tuple):
        cells = [*np.asarray(source[0]).T, np.asarray(source[1])]
    elif isinstance(source, np.ndarray):
        cells = list(source.T)
    else:
        import polars as pl

        table = pl.read_csv(source, infer_schema_length=None)
        cells = [column.to_numpy() for column in table.drop("customer_id", strict=False)]
    types = {"float": np.float64, "integer": np.int64, "text": object}
    columns = [cell.astype(types[spec.kind]) for cell, spec in zip(cells, model.inputs, strict=False)]
    labels = cells[-1] if len(cells) > len(columns) else None
    if labels is not None:
        labels = (np.searchsorted(model.classes, labels) if model.classes else labels).astype(np.float64)
    names = tuple(f"column {i + 1}" for i in range(len(columns)))
    return Rows(model, columns, labels, len(columns[0])), Binding(names, None, "order", reason="not checked")
