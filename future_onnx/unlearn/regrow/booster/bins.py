"""Rows as bin numbers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from future_onnx.trees.ensemble import Ensemble, Floats, Indices, Split
from future_onnx.trees.structure import Integers, offsets_of

_MOST_BINS = 255  # the trainers' usual number, which leaves a byte's last value to NaN


class Bins(NamedTuple):
    """A column for each feature that the stored trees split on. Its last bin is for NaN."""

    codes: NDArray[np.uint8]  # (rows, columns)
    offsets: Indices  # (columns + 1,) into (bins,) arrays
    cuts: Floats  # (bins,) the largest value that each takes
    features: Indices  # (columns,)


def new_bins(e: Ensemble, retained: Floats) -> Bins:
    """Bin (rows, features) as a trainer would, with edges that these rows alone have set."""
    n_bins, cuts = _count_bins(e, retained), []
    for feature in e.thresholds_by_feature:
        below, above = _gaps(retained[:, feature], n_bins)
        middles = np.append(below[:-1] / 2 + above[:-1] / 2, np.inf)
        cuts.append(np.nextafter(above, -np.inf) if e.split.max() == Split.BELOW else middles)
    return _bin(e, retained, cuts)


def stored_bins(e: Ensemble, rows: Floats, trees: Integers) -> Bins:
    """Bin (rows, features) at the stored cuts. Where those are too many, the cuts of `trees` come first."""
    cuts, is_wanted = [], np.isin(e.tree, trees)
    for nodes in e.thresholds_by_feature.values():
        distinct, place = np.unique(e.cut[nodes], return_inverse=True)
        worth = np.bincount(place, np.where(is_wanted[nodes], len(nodes), 1))
        cuts.append(np.append(np.sort(distinct[np.argsort(-worth, kind="stable")[: _MOST_BINS - 1]]), np.inf))
    return _bin(e, rows, cuts)


def _bin(e: Ensemble, rows: Floats, cuts: list[Floats]) -> Bins:
    """Each column's last cut parts all its numbers from NaN."""
    features = np.array([*e.thresholds_by_feature], np.int32)
    codes = np.empty((len(rows), len(features)), np.uint8)
    for column, (values, own) in enumerate(zip(rows.T[features], cuts, strict=True)):
        codes[:, column] = np.where(np.isnan(values), len(own), np.searchsorted(own[:-1], values))
    cuts = [np.append(own, np.nan) for own in cuts]
    return Bins(codes, offsets_of(np.array([*map(len, cuts)])), np.concatenate(cuts), features)


def _count_bins(e: Ensemble, rows: Floats) -> int:
    """Return the usual number, unless many splits on features with more values all keep further apart."""
    narrowest, n_splits = 1.0, 0
    for feature, nodes in e.thresholds_by_feature.items():
        values = np.sort(rows[:, feature])
        if np.count_nonzero(np.diff(values) > 0) > _MOST_BINS:
            ranks = np.unique(np.searchsorted(values, e.cut[nodes], "right"))
            narrowest = min(narrowest, np.diff(ranks).min(initial=len(values)) / len(values))
            n_splits += len(nodes)
    return round(1 / narrowest) if 2 <= 1 / narrowest < min(_MOST_BINS, n_splits) / 2 else _MOST_BINS


def _gaps(column: Floats, n_bins: int) -> tuple[Floats, Floats]:
    """Return the values either side of each edge. The last edge is past them all."""
    values, sizes = np.unique(column[np.isfinite(column)], return_counts=True)
    ends = np.arange(len(values))
    if len(values) > n_bins:
        for _ in range(3):  # A common value fills one bin, and leaves the others to the rest.
            sizes = np.minimum(sizes, sizes.sum() / n_bins)
        ends = ends[
            np.diff(np.floor((np.cumsum(sizes) - sizes / 2) * n_bins / sizes.sum()), append=n_bins) > 0
        ]
    values = np.append(values, 2 * np.abs(values).max(initial=0) + 1)
    return (values[ends], values[ends + 1]) if len(ends) else (values, values)
