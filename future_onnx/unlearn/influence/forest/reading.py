"""From a forest's node counts to its `Estimate`."""

from dataclasses import replace

import numpy as np

from converters.ensemble import Floats, Link
from converters.routing import sum_rows
from future_onnx.unlearn import constants
from future_onnx.unlearn.counts import NodeCounts
from future_onnx.unlearn.fractions import denominators
from future_onnx.unlearn.influence.estimate import Estimate, within_range
from future_onnx.unlearn.influence.forest.bootstrap import measure_gain, refine
from future_onnx.unlearn.influence.forest.paths import Paths, dots, grown_out_leaves, score_splits
from future_onnx.unlearn.influence.forest.sampling import read_sampling
from future_onnx.unlearn.influence.scale import measure_scale
from future_onnx.unlearn.options import Recipe
from future_onnx.unlearn.recipe.shape import has_random_cuts
from future_onnx.unlearn.recipe.weights import choose_class_weights


def read_forest(counts: NodeCounts) -> Estimate:
    counts = counts.with_weights(choose_class_weights(counts))
    e, forget, grown_out = counts.ensemble, counts.forget, grown_out_leaves(counts.ensemble, counts.forget)
    forget_sums, anchor_sums = (sum_rows(e, g.leaves, g.labels - e.base) for g in (forget, counts.anchors))
    complete = counts.is_complete(_reproduces_leaves(counts, forget_sums + anchor_sums))
    sampling = read_sampling(counts, grown_out)
    n_counted = counts.counted(
        complete, None if e.weight is None else np.median(e.weight[e.roots]) / sampling
    )
    n_trained = n_counted or max(
        _guess_trained(counts, forget_sums, anchor_sums, grown_out.any(), sampling), counts.n_known
    )
    remaining = counts.remaining(n_trained)

    paths, bootstrapped = measure_gain(Paths.of(counts, remaining, grown_out, sampling), n_trained)
    influence = refine(paths, bootstrapped, complete)
    if counts.unseen and influence.any():
        # The holdout judges the formula's total, which the bootstrap may since have corrected.
        corrected = np.abs(influence).sum() / np.abs(paths.influence(forget)).sum()
        paths = replace(paths, gain=float(paths.gain * corrected))
        retained = paths.split(counts.probes) if counts.labelled else None
        doubt = constants.COUNTED_DOUBT if bootstrapped else constants.HOLDOUT_PRIOR_DOUBT
        unseen = paths.split(counts.unseen, is_trained=False)
        influence = influence * measure_scale(counts, paths.split(forget), retained, unseen, doubt)
    influence, typical = within_range(counts, influence), counts.anchors.scores
    if not e.link.classifies and e.value.shape[1] > 1:
        # Splits shared by several targets were chosen for the one with the largest units.
        influence *= typical.std(axis=0) / max(typical.std(axis=0).max(), 1e-300)
    recipe = Recipe("forest", trained_rows=round(n_trained), row_sampling=sampling if bootstrapped else None)
    return Estimate(counts, recipe, complete, n_trained, influence, counts.remaining(n_trained, at_most=True))


def _reproduces_leaves(counts: NodeCounts, label_sums: Floats) -> bool:
    """Whether the given rows' means are the leaves, as in a forest grown on them all without bootstrap."""
    e = counts.ensemble
    first = slice(e.offsets[min(5, e.n_trees)])
    votes = e.value[first] * e.n_voters
    # Any subset of the rows reproduces a pure leaf.
    if not counts.labelled or (e.link is Link.PROBABILITY and np.allclose(votes * (1 - votes), 0, atol=1e-5)):
        return False
    given = (counts.forget_count[first] + counts.anchor_count[first]) * e.is_leaf[first]
    return np.allclose(label_sums[first], votes * given[:, None], rtol=1e-4, atol=1e-5 * np.abs(votes).max())


def _guess_trained(
    counts: NodeCounts, forget_sums: Floats, anchor_sums: Floats, is_grown_out: bool, sampling: float
) -> float:
    e, n_empty, n_lone = counts.ensemble, counts.coverage.n_empty, counts.coverage.n_lone
    if counts.retain and n_empty < n_lone / 2:  # Each missing row empties the leaves that held it alone.
        return counts.n_given / (1 - n_empty / n_lone)
    if has_random_cuts(e) and (n_trained := _count_by_cancelling(counts, forget_sums, anchor_sums)):
        return n_trained
    least = max(counts.n_known, int(np.count_nonzero(e.is_leaf)) / e.n_trees / -np.expm1(-sampling))
    if e.link is Link.PROBABILITY:  # A leaf's fraction shows at least so many of its draws.
        first = e.is_leaf & (e.tree < 3)
        n_draws = np.nansum(denominators(e.value[first] * e.n_voters)) / min(3, e.n_trees)
        least = max(least, n_draws / sampling * (counts.class_weights is None))
    elif is_grown_out and len(e.levels) > 1.5 * np.log2(least) + 2:
        return float(least)  # Each distinct row that was drawn has its own leaf.
    guess = 4 * least  # A split's strength grows with the rows, and a forest's median one is mostly chance.
    z2 = score_splits(counts, sampling * counts.remaining(guess))[1][::7]
    return float(
        max(least, guess * constants.FOREST_MEDIAN_Z2 / np.median(z2[z2 > 0])) if z2.any() else least
    )


def _count_by_cancelling(counts: NodeCounts, forget_sums: Floats, anchor_sums: Floats) -> float | None:
    """Without bootstrap, a leaf's rows cancel around its value, and a share of them cancels by that share."""
    e, labelled = counts.ensemble, counts.labelled
    groups = [counts.forget, counts.anchors][: 1 + labelled]
    votes, sums = e.value * e.n_voters, forget_sums + labelled * anchor_sums
    n = ((counts.forget_count + labelled * counts.anchor_count) * e.is_leaf)[:, None]
    squares = sum((sum_rows(e, g.leaves, (g.labels - e.base) ** 2) for g in groups), np.zeros(sums.shape))
    scatter = squares.sum(axis=1, keepdims=True) + dots(votes, n * votes - 2 * sums)
    cancelled = scatter - dots(sums - n * votes, sums - n * votes)
    scatter, cancelled = scatter[n <= 10], cancelled[n <= 10]  # Large leaves add more noise than evidence.
    # Trees share their rows, so they tell about as much as a fifth as many independent ones.
    if cancelled.sum() <= 3 * np.sqrt(5 * (cancelled**2).sum()) or scatter.sum() < 1e-4 * squares.sum():
        return None
    return float(sum(map(len, groups)) * scatter.sum() / cancelled.sum())
