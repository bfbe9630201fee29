"""Made-up rows that stand in for the retained ones, so that the rest of the model is held still."""

import numpy as np
from numpy.typing import NDArray

from future_onnx.ranks import placements
from future_onnx.trees.ensemble import Ensemble, Floats, Link, Split
from future_onnx.unlearn.edits.values import NO_BOUND

_CROSSES_PER_ROW = 20  # any more would crowd around a row and pin it in place
_MAX_CELLS = 1 << 23
_MOST_NODES = 200_000
_MOST_TRIED, _COMPARED_FEATURES = 30, 16

Positions = NDArray[np.int64]


def make_anchors(
    e: Ensemble, real: Floats, n_anchors: int, random: np.random.Generator, spread: float = 1.0, *,
    of_neighbours: bool = True,
) -> Floats:  # fmt: skip
    """Return (rows, features) that were never trained on.

    Each is a cross of two `real` rows, which keeps each column's distribution. The fewer those rows are, the
    more cells come from the model's splits instead, as in a Dirichlet process: a feature with many thresholds
    has many values that a few rows do not show.
    """
    shape = min(n_anchors, max(256, _MAX_CELLS // real.shape[1])), real.shape[1]
    first, second = random.integers(len(real), size=(2, shape[0]))
    if of_neighbours and e.link is not Link.PROBABILITY:  # They would make a forest's own leaves look large.
        second = _neighbours(e, real, first, random)
    crosses, variety = np.where(random.random(shape) < 0.5, real[first], real[second]), np.ones(shape[1])
    for feature, cuts in e.distinct_cuts.items():
        variety[feature] = np.sqrt(len(cuts))
    variety *= spread
    is_new = random.random(shape) < variety / (variety + len(real))
    return np.where(is_new, _beside_splits(e, crosses.copy(), random), crosses)


def cross_rows(e: Ensemble, rows: Floats, most: int, rate: float, random: np.random.Generator) -> Floats:
    """Return up to `most` rows, each one of `rows` with a share `rate` of its cells from a neighbour."""
    n_crosses = min(most, _CROSSES_PER_ROW * (len(rows) - 1), max(256, _MAX_CELLS // rows.shape[1]))
    first = random.integers(len(rows), size=n_crosses)
    second = _neighbours(e, rows, first, random)
    taken = random.random((n_crosses, rows.shape[1])) < rate
    taken[np.arange(n_crosses), random.integers(rows.shape[1], size=n_crosses)] = True
    return np.where(taken, rows[second], rows[first])


def _neighbours(e: Ensemble, rows: Floats, chosen: Positions, random: np.random.Generator) -> Positions:
    """Return another row for each `chosen` one: the nearest of a few, in the features that are most split on.

    Crosses of strangers would fall where no one lives, such as at one's latitude and the other's longitude.
    """
    n_tried = int(np.clip(len(rows) // 10, 1, _MOST_TRIED))
    tried = (chosen + random.integers(1, max(2, len(rows)), size=(n_tried, len(chosen)))) % len(rows)
    n_splits = np.bincount(e.feature[~e.is_leaf][:_MOST_NODES], minlength=e.n_features)
    distances = np.zeros(tried.shape, np.float32)
    for feature in np.argsort(-n_splits)[: _COMPARED_FEATURES * (n_tried > 1)]:
        ranks = placements(rows[:, feature], rows[:, feature]).astype(np.float32)
        distances += np.abs(ranks[tried] - ranks[chosen])
    return np.asarray(tried[distances.argmin(axis=0), np.arange(len(chosen))])


def _beside_splits(e: Ensemble, rows: Floats, random: np.random.Generator) -> Floats:
    """Replace each cell by a value just on one side of a random split. Splits crowd where the data does."""
    nodes = np.arange(e.n_nodes) if e.n_nodes <= _MOST_NODES else random.integers(e.n_nodes, size=_MOST_NODES)
    has_categories = e.category_offsets[nodes + 1] > e.category_offsets[nodes]
    splits = nodes[e.has_threshold[nodes] & (np.abs(e.threshold[nodes]) < NO_BOUND) | has_categories]
    splits = splits[np.argsort(e.feature[splits], kind="stable")]
    features, starts, counts = np.unique(e.feature[splits], return_index=True, return_counts=True)
    nodes = splits[starts + random.integers(counts, size=(len(rows), len(features)))]
    side = np.where(random.random(nodes.shape) < 0.5, -np.inf, np.inf).astype(np.float32)
    values = np.nextafter(e.threshold[nodes].astype(np.float32), side).astype(np.float64)
    listed = e.split[nodes] >= Split.MEMBER.value
    first, last = e.category_offsets[nodes[listed]], e.category_offsets[nodes[listed] + 1]
    values[listed] = e.categories[random.integers(first, last)]
    rows[:, features] = values
    return rows
