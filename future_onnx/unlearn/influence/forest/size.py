"""How many rows trained a forest, and how many each leaf held."""

import numpy as np

from future_onnx.trees.ensemble import Floats, Link
from future_onnx.trees.routing import sum_rows
from future_onnx.trees.sweeps import sum_up
from future_onnx.unlearn import constants
from future_onnx.unlearn.edits.pruning import is_mixed
from future_onnx.unlearn.fractions import denominators, guess_draws, total_draws
from future_onnx.unlearn.influence.contrasts import dots
from future_onnx.unlearn.influence.forest.paths import score_splits
from future_onnx.unlearn.recipe.shape import has_random_cuts
from future_onnx.unlearn.rows.counts import NodeCounts
from future_onnx.unlearn.rows.group import per_class

_COUNTED_TREES, _FEWEST_PASSING = 20, 20  # the latter are given rows in each tree's mixed leaves
_MOSTLY = 0.9  # of the leaves are fractions of whole draws, unless they are very large or rows have weights
_MEDIAN_NODES = 300_000  # More would hardly move a median.


def reproduces_leaves(counts: NodeCounts) -> bool:
    """Whether the given rows' means are the leaves, as in a forest grown on them all without bootstrap."""
    e = counts.ensemble
    first = slice(e.offsets[min(5, e.n_trees)])
    votes = e.value[first] * e.n_voters
    # Any subset of the rows reproduces a pure leaf.
    if not counts.labelled or (e.link is Link.PROBABILITY and np.allclose(votes * (1 - votes), 0, atol=1e-5)):
        return False
    given = (counts.forget_count[first] + counts.anchor_count[first]) * e.is_leaf[first]
    sums = _label_sums(counts)[first]
    return np.allclose(sums, votes * given[:, None], rtol=1e-4, atol=1e-5 * np.abs(votes).max())


def count_trained(counts: NodeCounts, sampling: float) -> float | None:
    """Return the number of training rows, if the file's statistics or the fractions in its leaves show it."""
    e = counts.ensemble
    if e.weight is not None:
        return float(np.median(e.weight[e.roots])) / sampling
    if e.link is not Link.PROBABILITY or e.value.shape[1] < e.n_outputs:
        return None
    mixed = np.flatnonzero(is_mixed(e) & e.is_leaf & (e.tree < _COUNTED_TREES))
    votes = per_class(e.value[mixed] * e.n_voters)
    least = denominators(votes)
    are_whole = least > 1
    n_passing = (counts.forget_count + counts.retained_count)[mixed[are_whole]].sum()
    if are_whole.sum() < _MOSTLY * len(mixed) or n_passing < _FEWEST_PASSING * min(_COUNTED_TREES, e.n_trees):
        return None
    # These leaves hold the same share of all the draws as of the rows given.
    n_draws = total_draws(least[are_whole], np.count_nonzero(votes[are_whole] > 1e-6, axis=1))
    return float(n_draws / sampling * counts.n_given / n_passing)


def with_fractions(counts: NodeCounts, remaining: Floats, sampling: float) -> Floats:
    """Return these (nodes,) guesses at the retained rows, corrected by the draws that each leaf shows."""
    e = counts.ensemble
    if e.link is not Link.PROBABILITY or e.count is not None:
        return remaining
    draws = guess_draws(e, np.flatnonzero(e.is_leaf), remaining, 1.0, np.random.default_rng(0))
    shown = np.maximum(draws / sampling - counts.forget_count, 0)
    return sum_up(e, np.where(np.isnan(draws), remaining, shown) * e.is_leaf)


def guess_trained(counts: NodeCounts, is_grown_out: bool, sampling: float) -> float:
    e, n_empty, n_lone = counts.ensemble, counts.coverage.n_empty, counts.coverage.n_lone
    least = max(counts.n_known, int(np.count_nonzero(e.is_leaf)) / e.n_trees / -np.expm1(-sampling))
    if is_grown_out and counts.retain and n_empty < n_lone / 2:
        # Each missing row empties the leaves that held it alone.
        return max(counts.n_given / (1 - n_empty / n_lone), counts.n_known)
    if has_random_cuts(e) and (n_trained := _count_by_cancelling(counts)):
        return max(n_trained, counts.n_known)
    if e.link is Link.PROBABILITY:  # A leaf's fraction shows at least so many of its draws.
        first = e.is_leaf & (e.tree < 3)
        n_draws = np.nansum(denominators(e.value[first] * e.n_voters)) / min(3, e.n_trees)
        least = max(least, n_draws / sampling * (counts.class_weights is None))
    elif is_grown_out and e.height > 1.5 * np.log2(least) + 2:
        return float(least)  # Each distinct row that was drawn has its own leaf.
    guess = 4 * least  # A split's strength grows with the rows, and a forest's median one is mostly chance.
    some = counts.glance(_MEDIAN_NODES)
    z2 = score_splits(some, sampling * some.remaining(guess))[1][::7]
    return float(
        max(least, guess * constants.FOREST_MEDIAN_Z2 / np.median(z2[z2 > 0])) if z2.any() else least
    )


def _count_by_cancelling(counts: NodeCounts) -> float | None:
    """Without bootstrap, a leaf's rows cancel around its value, and a share of them cancels by that share."""
    e, labelled = counts.ensemble, counts.labelled
    groups = [counts.forget, counts.anchors][: 1 + labelled]
    votes, sums = e.value * e.n_voters, _label_sums(counts)
    n = ((counts.forget_count + labelled * counts.anchor_count) * e.is_leaf)[:, None]
    squares = sum((sum_rows(e, g.leaves, (g.labels - e.base) ** 2) for g in groups), np.zeros(sums.shape))
    scatter = squares.sum(axis=1, keepdims=True) + dots(votes, n * votes - 2 * sums)
    cancelled = scatter - dots(sums - n * votes, sums - n * votes)
    scatter, cancelled = scatter[n <= 10], cancelled[n <= 10]  # Large leaves add more noise than evidence.
    # Trees share their rows, so they tell about as much as a fifth as many independent ones.
    if cancelled.sum() <= 3 * np.sqrt(5 * (cancelled**2).sum()) or scatter.sum() < 1e-4 * squares.sum():
        return None
    return float(sum(map(len, groups)) * scatter.sum() / cancelled.sum())


def _label_sums(counts: NodeCounts) -> Floats:
    e, sums = counts.ensemble, np.zeros(counts.ensemble.value.shape)
    for group in [counts.forget, counts.anchors][: 1 + counts.labelled]:
        sum_rows(e, group.leaves, group.labels - e.base, sums)
    return sums
