"""A row of totals or means, which a spreadsheet adds to a table and no model trained on."""

from collections.abc import Iterator

import numpy as np

from converters.ensemble import Flags, Floats
from future_onnx.tables.bound import BoundTable

_LAST_ROWS = 8  # as many as pandas' `describe` gives
_MOST_COLUMNS = 64
_NEARLY_ALL = 0.8  # of the filled cells, since a few may be codes or counts
_ROUNDING = {"totals": 1e-3, "means": 1e-2}  # of the total, or of the column's standard deviation
_FEWEST_FOR_LABELS_ALONE = 20
_FEWEST_CELLS = 12  # that a summary must account for, or small whole numbers add up by chance


def find_summary(bound: BoundTable) -> str | None:
    """Say where a table's first row, or one of its last, sums up the others."""
    n_rows, cells = bound.table.n_rows, _numbers(bound)
    if n_rows < 3 or not cells.shape[1]:
        return None
    n_labels = 0 if bound.labels is None or bound.model.classes else bound.model.n_targets
    for rows, body in _layouts(cells):
        for kind, matches, is_filled in _compare(cells[rows], body):
            n_matches = matches.sum(axis=1)
            is_shown = (n_matches >= 2) & (n_matches * len(body) >= _FEWEST_CELLS)
            is_summary = is_shown & (n_matches >= _NEARLY_ALL * is_filled.sum(axis=1))
            # A row whose gaps were all filled with means still has a label of its own.
            is_summary &= (matches | ~is_filled)[:, :n_labels].all(axis=1)
            if kind == "totals" and n_labels and _are_many(body[:, :n_labels]):
                is_summary |= matches[:, :n_labels].all(axis=1)
            if is_summary.any():
                place = bound.table.place(rows[int(is_summary.argmax())])
                return f"{bound.table.flag}, {place} holds the {kind} of the other rows"
    return None


def _numbers(bound: BoundTable) -> Floats:
    """Return (rows, columns), labels first. Of a long table, only the labels are at hand."""
    specs = bound.model.inputs if bound.is_small else ()
    inputs = [at for at, spec in enumerate(specs) if spec.used and spec.kind != "text"][:_MOST_COLUMNS]
    labels = [] if bound.labels is None or bound.model.classes else [bound.labels]
    columns = bound.columns(inputs) if inputs else []
    cells = np.column_stack([np.empty((bound.table.n_rows, 0)), *labels, *columns])
    return np.where(np.abs(cells) < np.finfo(np.float32).max, cells, np.nan)


def _layouts(cells: Floats) -> Iterator[tuple[list[int], Floats]]:
    """Yield the rows that may be summaries, and the rows that they would sum up."""
    for n_body in range(len(cells) - 1, max(1, len(cells) - 1 - _LAST_ROWS), -1):
        yield list(range(n_body, len(cells))), cells[:n_body]
    yield [0], cells[1:]


def _compare(rows: Floats, body: Floats) -> Iterator[tuple[str, Flags, Flags]]:
    """Yield each kind of summary, the (rows, columns) cells that equal it, and those that could tell."""
    is_known = ~np.isnan(body)
    counts, totals = np.maximum(is_known.sum(axis=0), 1), body.sum(axis=0, where=is_known)
    means = totals / counts
    sample = body[:: 1 + len(body) // 1000]
    spreads = np.sqrt(np.nansum(np.square(sample - means), axis=0) / len(sample))
    varies = np.fmax.reduce(sample) > np.fmin.reduce(sample)
    for kind, summary, unit in ("totals", totals, np.abs(totals)), ("means", means, spreads):
        is_equal = np.abs(rows - summary) <= _ROUNDING[kind] * unit
        # Any sparse row has zeros where the others' summary is all but zero.
        is_filled = varies & ~np.isnan(rows) & ~(is_equal & (rows == 0))
        yield kind, is_equal & is_filled, is_filled


def _are_many(labels: Floats) -> bool:
    """Whether the totals of (rows, targets) labels lie so far past each of them as to be no coincidence."""
    return bool((np.abs(labels.sum(axis=0)) > _FEWEST_FOR_LABELS_ALONE * np.abs(labels).max(axis=0)).all())
