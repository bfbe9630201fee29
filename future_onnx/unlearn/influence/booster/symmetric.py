"""Trees in which one test serves a whole level, as CatBoost's do.

Most of their splits were never chosen for themselves, and many of their leaves never held a row.
"""

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Floats
from future_onnx.trees.sweeps import sum_up
from future_onnx.unlearn.edits.pruning import siblings
from future_onnx.unlearn.rows.counts import NodeCounts

FEWEST_ROWS = 100  # Fewer reach too few of the small leaves to speak for them.


def count_by_occupancy(counts: NodeCounts) -> float | None:
    """Return the number of rows that would reach every leaf with a value.

    By Good and Turing, the leaves found just once are the pace at which more are found, in the logarithm of
    the rows. The pace slows as the trees fill, by about the root of the leaves that are still empty.
    """
    seen = counts.coverage
    if seen.n_given < FEWEST_ROWS or not seen.n_lone:
        return None
    never_filled = int(counts.ensemble.is_leaf.sum()) - seen.n_leaves
    still_empty = never_filled + seen.n_empty
    log_ratio = 2 * (still_empty - np.sqrt(still_empty * never_filled)) / seen.n_lone
    return float(seen.n_given * np.exp(min(log_ratio, 10)))


def level_strength(e: Ensemble, mass: Floats, damping: float, z2: Floats, chance: float) -> Floats:
    """Return (nodes, width) each level's summed squared z-scores, over the best that chance would give.

    `chance` is that for a single split. Each adds a degree of freedom, less where damping outweighs its rows.
    """
    n_leaves, n_used = sum_up(e, np.column_stack([e.is_leaf, e.value.any(axis=1)]).astype(float)).T
    own = (1 - damping * n_leaves[:, None] / mass).clip(0).mean(axis=1) * (n_used > 0)
    freedom = np.minimum(own, own[siblings(e, np.arange(e.n_nodes))])
    level = e.tree * (e.height + 1) + e.depth
    found, free = (np.bincount(level, part) / 2 for part in (z2.mean(axis=1), freedom))  # Each side has both.
    n_free = max(z2.shape[1] - 1, 1)  # Classes' contrasts add up to nothing.
    best = (np.sqrt(n_free * free + 1e-9) + np.sqrt(chance) - 1) ** 2 / n_free
    return np.broadcast_to((found / best)[level, None], z2.shape)
