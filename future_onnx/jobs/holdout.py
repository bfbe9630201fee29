"""The holdout's two uses, which no row may share: steering an edit, and grading it."""

import numpy as np

from future_onnx.tables import Rows

_FEWEST_TO_SPLIT = 1000
_MOST_UNSEEN = 4000


def split_holdout(holdout: Rows | None, seed: int) -> tuple[Rows, Rows] | None:
    """Return rows that a method may use, and the rest. None if the audit can spare none."""
    if holdout is None or holdout.labels is None or len(holdout) < _FEWEST_TO_SPLIT:
        return None
    order = np.random.default_rng(seed).permutation(len(holdout))
    n_unseen = min(len(holdout) // 2, _MOST_UNSEEN)
    return holdout.take(np.sort(order[:n_unseen])), holdout.take(np.sort(order[n_unseen:]))
