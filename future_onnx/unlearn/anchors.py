"""Made-up rows that stand in for the retained ones, so that the rest of the model is held still."""

import numpy as np

from converters.ensemble import Ensemble, Floats, Split

_MODEL_DONORS = 10  # the model's own splits lend values as often as this many forget rows would
_MAX_CELLS = 1 << 23


def make_anchors(ensemble: Ensemble, forget: Floats, n_anchors: int, random: np.random.Generator) -> Floats:
    """Return (rows, features) crosses of two forget rows, or of one and values that the splits suggest.

    A cross keeps each column's distribution and half of the ties between columns, yet was never trained on.
    """
    n_anchors = min(n_anchors, max(256, _MAX_CELLS // forget.shape[1]))
    anchors, donors = forget[random.integers(len(forget), size=(2, n_anchors))]
    from_model = random.random(n_anchors) < _MODEL_DONORS / (_MODEL_DONORS + len(forget))
    donors[from_model] = _beside_splits(ensemble, donors[from_model], random)
    # A lone forget row would be most of every cross, so the model lends more than another row does.
    crossed = random.random(anchors.shape) < np.where(from_model, 0.8, 0.5)[:, None]
    return np.where(crossed, donors, anchors)


def cross_rows(rows: Floats, n_crosses: int, random: np.random.Generator) -> Floats:
    """Return near neighbours of these rows: each is one of them, with a few cells taken from another."""
    n_crosses = min(n_crosses, max(256, _MAX_CELLS // rows.shape[1]))
    crosses, donors = rows[random.integers(len(rows), size=(2, n_crosses))]
    crossed = random.random(crosses.shape) < 0.15
    crossed[np.arange(n_crosses), random.integers(rows.shape[1], size=n_crosses)] = True
    return np.where(crossed, donors, crosses)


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
