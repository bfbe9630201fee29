"""Made-up rows that stand in for the retained ones, so that the rest of the model is held still."""

import numpy as np

from converters.ensemble import Ensemble, Floats, Split

_CROSSES_PER_ROW = 20  # any more would crowd around a row and pin it in place
_MAX_CELLS = 1 << 23


def make_anchors(ensemble: Ensemble, forget: Floats, n_anchors: int, random: np.random.Generator) -> Floats:
    """Return (rows, features) that were never trained on, in random order.

    They are crosses of two forget rows, which keep each column's distribution and half of the ties between
    columns. Where forget rows are too few, the others take most of their values from the model's splits.
    """
    n_anchors = min(n_anchors, max(256, _MAX_CELLS // forget.shape[1]))
    crosses = cross_rows(forget, n_anchors, 0.5, random)
    others = forget[random.integers(len(forget), size=n_anchors - len(crosses))]
    if len(others):
        kept = random.random(others.shape) < _commonness(ensemble, others)
        others = np.where(kept, others, _beside_splits(ensemble, others.copy(), random))
    return random.permutation(np.vstack([crosses, others]))


def cross_rows(rows: Floats, most: int, rate: float, random: np.random.Generator) -> Floats:
    """Return up to `most` rows, each one of `rows` with a share `rate` of its cells taken from another."""
    n_crosses = min(most, _CROSSES_PER_ROW * (len(rows) - 1), max(256, _MAX_CELLS // rows.shape[1]))
    first = random.integers(len(rows), size=n_crosses)
    second = (first + random.integers(1, max(2, len(rows)), size=n_crosses)) % len(rows)
    taken = random.random((n_crosses, rows.shape[1])) < rate
    taken[np.arange(n_crosses), random.integers(rows.shape[1], size=n_crosses)] = True
    return np.where(taken, rows[second], rows[first])


def _commonness(e: Ensemble, rows: Floats) -> Floats:
    """Guess the share of all rows that have each cell's value, which the splits alone do not show.

    It is large where a feature has few thresholds, or where none parts the value from the end of the range.
    """
    share = np.full(rows.shape, 0.3)
    for feature, nodes in e.thresholds_by_feature.items():
        cuts, cells = np.unique(e.cut[nodes]), rows[:, feature]
        inside = (cuts[0] < cells) & (cells <= cuts[-1])
        share[:, feature] = np.where(inside, 2 / (2 + len(cuts)), 0.7 if len(cuts) > 12 else 0.4)
    return share


def _beside_splits(e: Ensemble, rows: Floats, random: np.random.Generator) -> Floats:
    """Replace each cell by a value just on one side of a random split. Splits crowd where the data does."""
    has_categories = np.diff(e.category_offsets) > 0
    splits = np.flatnonzero(e.has_threshold & (np.abs(e.threshold) < 1e30) | has_categories)
    if len(splits) > 100_000:
        splits = random.choice(splits, 100_000)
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
