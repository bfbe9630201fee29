"""Removes what the trees' shape and thresholds say outright about the forget rows."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from converters.ensemble import Ensemble, Floats
from future_onnx.unlearn.influence.census import Census

_CROWDED_SHARE = 0.8  # a branch this full of forget rows was grown for them ...
_CROWDED_ROWS = 20  # ... if they are too many for that to be chance
_FAR = 1e38  # past any real value, and within float32


def remove(census: Census, edited: Ensemble, complete: bool, *, may_delete: bool = True) -> Ensemble:
    """Remove the traces that the evidence allows. A branch that a sample misses is not an empty branch."""
    if not complete:
        return hide_extremes(census, edited)
    return (prune if may_delete else close)(census, reseat(census, edited))


def reseat(census: Census, edited: Ensemble) -> Ensemble:
    """Move each threshold that a forget row defined to the middle of the gap between retained rows.

    This needs all retained rows, and changes the path of none. A side with no retained number is closed.
    """
    e, seats = census.ensemble, census.seats
    assert seats is not None
    nodes = np.flatnonzero(seats.defined())
    below, above = seats.retained_reach[e.left[nodes]], -seats.retained_reach[e.right[nodes]]
    middle = np.clip(below, -_FAR, _FAR) / 2 + np.clip(above, -_FAR, _FAR) / 2
    cuts = np.where(above == np.inf, _FAR, np.where(below == -np.inf, -_FAR, middle))
    moved = edited.with_cuts(nodes, cuts)
    # Two retained values can be too close for the file's precision to part them anywhere else.
    stuck = nodes[(moved.cut[nodes] < below) | (moved.cut[nodes] >= above)]
    moved.threshold[stuck] = e.threshold[stuck]
    return replace(moved)


def prune(census: Census, edited: Ensemble) -> Ensemble:
    """Replace each split by its other side where one side exists only for the forget rows."""
    e = census.ensemble
    splits, heirs = _needless(census)
    successor = np.append(np.arange(e.n_nodes, dtype=np.int32), np.int32(-1))
    successor[splits] = heirs
    while (successor[successor[splits]] != successor[splits]).any():
        successor[splits] = successor[successor[splits]]
    return replace(edited, roots=successor[e.roots], left=successor[e.left], right=successor[e.right])


def reroutes_retained(census: Census) -> bool:
    """Whether `prune` deletes a branch that holds retained rows."""
    splits, heirs = _needless(census)
    return bool((census.retained_count[heirs] < census.retained_count[splits]).any())


def close(census: Census, edited: Ensemble) -> Ensemble:
    """Send every number to the side that `prune` would keep, for when only thresholds may change."""
    e = census.ensemble
    splits, heirs = _needless(census)
    numeric = e.has_threshold[splits]
    return edited.with_cuts(splits[numeric], np.where(heirs == e.left[splits], _FAR, -_FAR)[numeric])


def _needless(census: Census) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
    """Return the splits that the retained rows, all given, have no use for, and the side that each keeps."""
    e, retained = census.ensemble, census.retained_count
    reached = np.flatnonzero(census.forget_count > 0)
    forgotten, kept = census.forget_count[reached], retained[reached]
    allowance = (1 - _CROWDED_SHARE) * (1 - len(census.forget) / census.n_given)
    doomed = np.zeros(e.n_nodes, bool)
    doomed[reached] = (kept == 0) | ((kept < allowance * (kept + forgotten)) & (forgotten >= _CROWDED_ROWS))
    splits = reached[~e.is_leaf[reached]]
    left, right = e.left[splits], e.right[splits]
    goes_left = np.where(doomed[left] == doomed[right], retained[left] >= retained[right], doomed[right])
    heirs, losers = np.where(goes_left, left, right), np.where(goes_left, right, left)
    # Where both sides are crowded, the choice falls to an ancestor. An empty side is never the one kept.
    needless = doomed[losers] & (retained[heirs] > 0) & ((retained[losers] == 0) | ~doomed[heirs])
    return splits[needless], heirs[needless]


def hide_extremes(census: Census, edited: Ensemble) -> Ensemble:
    """Pull thresholds that reach out towards an extreme forget value back to the edge of the other values.

    This is for when retained rows are missing. The branch stays, as it may hold rows that we have not seen.
    """
    e = census.ensemble
    moves: list[tuple[NDArray[np.intp], Floats]] = []
    for feature, nodes in e.thresholds_by_feature.items():
        for side in 1.0, -1.0:
            cuts, forgotten = side * e.threshold[nodes], side * census.forget.rows[:, feature]
            retained = side * census.retain.features[:, feature] if census.retain else np.empty(0)
            known = np.fmax.reduce(retained, initial=-np.inf)
            if (edge := _edge_of_bulk(cuts, forgotten[np.isfinite(forgotten)], known)) is not None:
                exposed = nodes[(cuts > edge) & (cuts < _FAR / 2)]
                moves.append((exposed, np.full(len(exposed), side * edge)))
    return edited.with_cuts(*map(np.concatenate, zip(*moves, strict=True))) if moves else edited


def _edge_of_bulk(cuts: Floats, forgotten: Floats, known: float) -> float | None:
    """Return a point just past `known` and most `cuts`, if a wide gap and a few forget values follow."""
    cuts = cuts[np.abs(cuts) < _FAR / 2]
    if len(cuts) < 3 or not len(forgotten) or not known < cuts.max() <= forgotten.max():
        return None
    points = np.unique(np.append(cuts, known) if known > -np.inf else cuts)
    if len(points) < 3:
        return None
    inner, gaps = points[:-1], np.diff(points)
    usual = np.quantile(gaps, 0.25, method="lower")
    n_beyond = len(forgotten) - np.searchsorted(np.sort(forgotten), inner + usual)
    wide = (gaps > 0.25 * (inner - points[0])) & (gaps > 5 * usual)
    wide &= (inner >= max(known, np.median(cuts))) & (n_beyond <= 3 + len(forgotten) // 100)
    return float(inner[wide.argmax()] + usual / 2) if wide.any() else None
