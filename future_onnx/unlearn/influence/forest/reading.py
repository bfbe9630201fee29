"""From a census of a forest to its `Estimate`."""

import numpy as np

from converters.ensemble import Floats, Link
from converters.routing import sum_rows
from future_onnx.unlearn.influence.census import Census
from future_onnx.unlearn.influence.estimate import Estimate
from future_onnx.unlearn.influence.forest.bootstrap import measure_gain, refine
from future_onnx.unlearn.influence.forest.influence import Paths, dots, isolates_rows, score_splits
from future_onnx.unlearn.influence.recipe import has_random_cuts

_TYPICAL_Z2 = 3.0  # squared z-score of a forest's median split, which tells roughly how many rows trained it


def read_forest(census: Census, weights: Floats | None) -> Estimate:
    e, forget = census.ensemble, census.forget
    forget_sums, anchor_sums = (sum_rows(e, g.leaves, g.labels - e.base) for g in (forget, census.anchors))
    complete = census.is_complete(_reproduces_leaves(census, forget_sums + anchor_sums))
    n_trained = census.n_given if complete else _guess_n_trained(census, forget_sums, anchor_sums)
    remaining = census.remaining(n_trained)

    paths, bootstrapped = measure_gain(Paths.of(census, remaining, weights), n_trained)
    influence = refine(paths, bootstrapped, complete)
    typical = census.anchors.scores
    influence = np.clip(influence, -np.ptp(typical), np.ptp(typical))
    if not e.link.classifies and e.value.shape[1] > 1:
        # Splits shared by several targets were chosen for the one with the largest units.
        influence *= typical.std(axis=0) / max(typical.std(axis=0).max(), 1e-300)
    return Estimate(complete, n_trained, influence, remaining)


def _reproduces_leaves(census: Census, label_sums: Floats) -> bool:
    """Whether the given rows' means are the leaves, as in a forest grown on them all without bootstrap."""
    e = census.ensemble
    first = slice(e.offsets[min(5, e.n_trees)])
    votes = e.value[first] * e.n_voters
    # Any subset of the rows reproduces a pure leaf.
    if not census.labelled or (e.link is Link.PROBABILITY and np.allclose(votes * (1 - votes), 0, atol=1e-5)):
        return False
    given = (census.forget_count[first] + census.anchor_count[first]) * e.is_leaf[first]
    return np.allclose(label_sums[first], votes * given[:, None], rtol=1e-4, atol=1e-5 * np.abs(votes).max())


def _guess_n_trained(census: Census, forget_sums: Floats, anchor_sums: Floats) -> float:
    e, n_empty, n_lone = census.ensemble, census.coverage.n_empty, census.coverage.n_lone
    if e.weight is not None:  # The bootstrap draws as many rows as there are.
        return max(float(np.median(e.weight[e.roots])), census.n_known)
    if census.retain and n_empty < 0.5 * n_lone:  # Each missing row empties the leaves that held it alone.
        return max(census.n_given / (1 - n_empty / n_lone), census.n_known)
    if has_random_cuts(e) and (n_trained := _count_by_cancelling(census, forget_sums, anchor_sums)):
        return max(n_trained, census.n_known)
    least = max(census.n_known, 1.5 * int(np.count_nonzero(e.is_leaf)) / e.n_trees)
    if e.link is not Link.PROBABILITY and len(e.levels) > 1.5 * np.log2(least) + 2 and isolates_rows(census):
        return least  # Grown out, so each distinct row that was drawn has its own leaf.
    z2 = score_splits(census, census.remaining(4 * least))[1][::7]
    return max(least, 4 * least * _TYPICAL_Z2 / float(np.median(z2[z2 > 0]))) if z2.any() else least


def _count_by_cancelling(census: Census, forget_sums: Floats, anchor_sums: Floats) -> float | None:
    """Without bootstrap, a leaf's rows cancel around its value, and a share of them cancels by that share."""
    e, labelled = census.ensemble, census.labelled
    groups = [census.forget, census.anchors][: 1 + labelled]
    votes, sums = e.value * e.n_voters, forget_sums + labelled * anchor_sums
    n = ((census.forget_count + labelled * census.anchor_count) * e.is_leaf)[:, None]
    squares = sum((sum_rows(e, g.leaves, (g.labels - e.base) ** 2) for g in groups), np.zeros(sums.shape))
    scatter = squares.sum(axis=1, keepdims=True) + dots(votes, n * votes - 2 * sums)
    cancelled = scatter - dots(sums - n * votes, sums - n * votes)
    scatter, cancelled = scatter[n <= 10], cancelled[n <= 10]  # Large leaves add more noise than evidence.
    # Trees share their rows, so they tell about as much as a fifth as many independent ones.
    if cancelled.sum() <= 3 * np.sqrt(5 * (cancelled**2).sum()) or scatter.sum() < 1e-4 * squares.sum():
        return None
    return float(sum(map(len, groups)) * scatter.sum() / cancelled.sum())
