"""MLflow stores an input example beside a model, and it is usually a few rows of the training table."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from converters.errors import FutureOnnxError
from future_onnx.tables import Rows, TableOptions, read_rows

_TOLERANCE = 1e-4  # of a column's magnitude, since a table and an example may round a number differently
_MISSING = 10.0  # outside the scaled range


def may_hold(example_file: Path, forgotten: Rows) -> bool:
    """Return False only if the example could be read, and none of its rows is among `forgotten`."""
    if not len(forgotten):
        return False
    from scipy.spatial import KDTree

    try:
        table = _as_table(json.loads(example_file.read_bytes()))
        example, _ = read_rows(forgotten.model, table, TableOptions(allow_misfit=True))
        both = np.vstack([example.features, forgotten.features])
    except (OSError, ValueError, TypeError, LookupError, FutureOnnxError):
        return True
    scale = np.abs(both).max(axis=0, where=np.isfinite(both), initial=np.finfo(float).tiny)
    points = np.nan_to_num(both / scale, nan=_MISSING, posinf=_MISSING, neginf=-_MISSING)
    distance, _ = KDTree(points[len(example) :]).query(
        points[: len(example)], p=np.inf, distance_upper_bound=_TOLERANCE
    )
    return bool(np.isfinite(distance).any())


def _as_table(stored: Any) -> Any:
    """Return a matrix or a data frame, from any of the forms that MLflow writes."""
    import polars as pl

    if isinstance(stored, dict) and "data" in stored:  # a data frame, with names unless they were numbers
        if "columns" in stored:
            stored = dict(zip(stored["columns"], zip(*stored["data"], strict=True), strict=True))
        else:
            stored = stored["data"]
    elif isinstance(stored, dict) and len(stored) == 1:  # one named tensor
        (stored,) = stored.values()
    if isinstance(stored, dict):
        return pl.DataFrame(
            {name: np.ravel(np.array(cells, object)).tolist() for name, cells in stored.items()}, strict=False
        )
    return np.atleast_2d(np.array(stored, float))
