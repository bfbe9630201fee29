"""What the trees alone show of their training."""

from enum import Enum, auto
from itertools import pairwise

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Floats, Link, Split
from future_onnx.trees.routing import score

_MOST_BINS = 1024


class Family(Enum):
    FOREST = auto()  # leaves are means of labels
    BOOSTER = auto()  # leaves are steps on the errors of the trees before them
    ONE_ROUND = auto()  # the forests of XGBoost and LightGBM, whose trees each take the first step


def read_family(e: Ensemble, rows: Floats) -> Family:
    """Tell from some typical (rows, features)."""
    if e.link is Link.PROBABILITY:
        return Family.FOREST
    if not _is_bagged(e, rows):
        return Family.BOOSTER
    holds_means = e.link is Link.IDENTITY and (e.averaged or not e.base.any()) and is_cart(e)
    return Family.FOREST if holds_means else Family.ONE_ROUND


def _is_bagged(e: Ensemble, rows: Floats) -> bool:
    """Whether the trees were grown side by side on the labels, rather than each on the last one's errors."""
    if e.averaged:
        return True
    if e.n_voters < 2:
        return e.link is Link.IDENTITY and not e.base.any()
    # A booster's steps shrink as it converges, and its late ones are unlike its early ones.
    half = e.n_trees // 2
    early, late = ((score(e.only(part), rows) - e.base).ravel() for part in (slice(half), slice(-half, None)))
    size = np.hypot(early, late) + 1e-300  # Each row gets one say, however wild its label.
    early, late = early / size, late / size
    return bool(late @ late > 0.75 * (early @ early) and late @ early > 0.3 * (early @ early))


def rounds_of(e: Ensemble, side_by_side: bool) -> list[slice]:
    """Return the runs of trees that saw the same scores. A booster's outputs start again with each round."""
    starts = [0] if side_by_side else np.flatnonzero(np.diff(e.first_output, prepend=e.n_outputs) <= 0)
    return [slice(start, stop) for start, stop in pairwise([*starts, e.n_trees])]


def depth_limit(e: Ensemble) -> int | None:
    """Return the depth at which most of a forest's trees stop, if they stop there with work left to do."""
    deepest = np.flatnonzero(e.depth == e.height)
    votes = e.value[deepest] * e.n_voters
    is_done = e.link.classifies and np.allclose(votes * (1 - votes), 0, atol=1e-6)
    return e.height if len(np.unique(e.tree[deepest])) > e.n_trees / 2 and not is_done else None


def is_binned(e: Ensemble) -> bool:
    """Whether thresholds are the edges of a few hundred bins that all nodes share, or might as well be."""
    counts = [(len(e.distinct_cuts[f]), len(nodes)) for f, nodes in e.thresholds_by_feature.items()]
    n_distinct, n_nodes = max(counts, default=(0, 0))
    return n_distinct <= min(_MOST_BINS, n_nodes / 2)


def is_cart(e: Ensemble) -> bool:
    """Whether the splits could be scikit-learn's, whose thresholds repeat only as float32 midpoints."""
    if (e.split > Split.AT_MOST.value).any():
        return False
    thresholds = e.threshold[e.has_threshold][:5000]
    finer = thresholds[thresholds.view(np.uint64) & np.uint64(0xFF) > 0]
    return len(np.unique(finer)) == len(finer)


def is_symmetric(e: Ensemble) -> bool:
    """Whether sibling splits always repeat one test, as in CatBoost, so that most were never chosen alone."""
    splits = np.flatnonzero(~e.is_leaf)
    left, right = e.left[splits], e.right[splits]
    return e.height > 1 and bool(
        (e.threshold[left] == e.threshold[right]).all() and (e.feature[left] == e.feature[right]).all()
    )


def has_random_cuts(e: Ensemble) -> bool:
    """Whether thresholds were drawn at random, as in extra trees. Searched ones recur from tree to tree."""
    shallow = np.concatenate([np.empty(0, np.intp), *e.levels[:8]])
    thresholds = e.threshold[shallow[e.has_threshold[shallow]][:5000]]
    return len(thresholds) >= 100 and len(np.unique(thresholds)) > 0.98 * len(thresholds)
