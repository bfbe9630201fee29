"""Class weights that multiply a forest's draws, read to the last digit.

Weighted leaves lie on a grid of their own, and regrown ones on a slightly different grid would show.
"""

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Floats
from future_onnx.unlearn.fractions import denominators
from future_onnx.unlearn.regrow.forest.survey import Survey
from future_onnx.unlearn.rows.group import per_class

_SMALL_LEAF = 200  # rows, up to which a leaf's digits can show that it is a fraction
_USUAL_ODDS = np.array([1, 2, 3, 4, 1 / 2, 1 / 3, 1 / 4, 2 / 3, 3 / 2])
_MOST_SWAY = 0.12


def read_class_weight(survey: Survey) -> Floats:
    """Return a factor for each class, or a single 1 for a regressor.

    A leaf's odds are that factor times the odds of its draws, which most often are those of its rows.
    """
    e, table = survey.trees, survey.table
    if not e.link.classifies or e.value.shape[1] < e.n_outputs:
        return np.ones(table.n_slots if e.link.classifies else 1)
    leaves, place = np.unique(survey.leaves, return_inverse=True)
    cells = place.reshape(survey.leaves.shape) * table.n_slots + table.classes
    counts = np.bincount(cells.ravel(), minlength=len(leaves) * table.n_slots).reshape(len(leaves), -1)
    votes, size = e.value[leaves] * e.n_voters, survey.count[leaves]
    least = denominators(votes[size < _SMALL_LEAF])
    are_whole = np.sum(~(least <= 5 * (1 + size[size < _SMALL_LEAF]))) <= np.sum(least != 1) / 5
    with np.errstate(all="ignore"):
        per_row = per_class(votes) / counts
        ratios = per_row / per_row[:, counts.sum(axis=0).argmax(), None]
    weight = np.array([_factor(column, bool(are_whole)) for column in ratios.T])
    balanced = balanced_weight(survey, table.n_slots)
    return balanced if np.ptp(weight) and np.ptp(np.log(weight / balanced)) < 1e-5 else weight


def own_weight(e: Ensemble, tree: int, weight: Floats) -> Floats:
    """Return one tree's weights for two classes, which differ a little where each tree balances its draw."""
    if e.n_outputs > 1 or not np.ptp(weight):
        return weight
    votes = e.value[e.offsets[tree] : e.offsets[tree + 1], 0] * e.n_voters
    votes = votes[(votes > 1e-4) & (votes < 1 - 1e-4)]
    ratios = (votes / (1 - votes) * weight[0] / weight[1])[:, None] * _USUAL_ODDS
    ratios = np.sort(ratios[np.abs(ratios - 1) < _MOST_SWAY])
    n_equal = np.searchsorted(ratios, ratios * (1 + 1e-5)) - np.arange(len(ratios))
    if n_equal.max(initial=0) < 3 or abs((ratio := ratios[n_equal.argmax()]) - 1) < 1e-5:
        return weight
    return np.array([weight[0], weight[1] * ratio])


def balanced_weight(survey: Survey, n_classes: int) -> Floats:
    """Return the weights that give every class the same total, as scikit-learn's "balanced" does."""
    counts = np.bincount(survey.table.classes, minlength=n_classes)
    return np.asarray(counts.sum() / (n_classes * counts.clip(1)))


def _factor(ratios: Floats, are_whole: bool) -> float:
    """Return the commonest ratio. Leaves of whole draws have none, unless nearly all of them agree on it."""
    known = np.sort(ratios[(ratios > 1e-4) & (ratios < 1e4)])
    n_equal = np.searchsorted(known, known * (1 + 1e-5)) - np.arange(len(known))
    most = int(n_equal.max(initial=0))
    if not most or (are_whole and most <= max(0.9 * len(known), 2)):
        return 1.0
    factor = float(known[n_equal.argmax() + most // 2] if most > 2 + len(known) / 50 else np.median(known))
    return round(factor, 3) if np.isclose(factor, round(factor, 3), rtol=1e-6) else factor
