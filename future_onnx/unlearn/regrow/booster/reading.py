"""Reads a booster's recipe, and holds it to the stored trees: it must give their leaves, and splits as good.

The first proves the loss, the learning rate, the weights, and that the rows given are the training rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Flags, Floats, Indices
from future_onnx.trees.routing import sum_leaves
from future_onnx.trees.structure import Integers, keep_trees
from future_onnx.unlearn.influence.booster.replay import Booster
from future_onnx.unlearn.influence.booster.training import Training
from future_onnx.unlearn.losses import Loss
from future_onnx.unlearn.regrow.booster.bins import Bins, stored_bins
from future_onnx.unlearn.regrow.booster.histograms import Grower, Rules
from future_onnx.unlearn.regrow.booster.steps import gains, leaf_sums, quantiles
from future_onnx.unlearn.rows.group import Group

_N_TRIALS = 12  # stored trees that are grown again on the residuals that they saw
_SMALLEST = 0.01  # the share of the leaves that show a limit on size
# The logarithm of our trees' gain over the stored ones'. LightGBM's counts rest on bins that no file keeps.
_SAME, _NEAR = 0.02, 0.05
_TINY, _NEARLY = 1e-9, 0.999  # The latter keeps rounding from ruling out the case that showed a limit.
_LEVEL_STEP, _N_LEVEL_STEPS = 0.01, 2  # either side of the quantile that the finished model shows
_MOST_STRAYS = 0.01  # of the leaves, whose step is not at their rows' quantile


@dataclass(frozen=True)
class Growth:
    """How a booster's trees were trained."""

    loss: Loss
    rate: float
    rules: Rules
    is_flat: bool  # splits are searched on the gradients alone, as if every row had the same curvature

    def ruled(self, **changes: Any) -> "Growth":
        return replace(self, rules=self.rules._replace(**changes))

    def pull(self, labels: Floats, scores: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the (rows, outputs) gradients and curvatures, and the curvatures that the search sees."""
        gradient, curvature = (weights * part for part in self.loss(labels, scores))
        return gradient, curvature, np.broadcast_to(weights, gradient.shape) if self.is_flat else curvature


@dataclass(frozen=True)
class _Stored:
    """One stored tree, and what it was fitted to."""

    tree: Ensemble
    leaves: Indices  # (rows,)
    scores: Floats  # (rows, outputs) before its round

    @property
    def output(self) -> int:
        return int(self.tree.first_output[0])


def read_recipe(training: Training, rows: Group) -> Growth | None:
    """Return the recipe under which all the `rows` grow trees like the stored ones, if there is one."""
    booster, loss, newton = training.booster, training.loss, training.newton
    # The first round is left out, since the starting score is only approximate.
    trees = np.unique(
        np.linspace(booster.rounds[1][0].start, booster.ensemble.n_trees - 1, _N_TRIALS).astype(int)
    )
    stored = _replay(booster, trees, rows)
    if loss.searches_line:
        found = _read_line_search(stored, rows, loss)
    else:
        found = (loss, newton.rate) if newton.is_exact else None
    if not found:
        return None
    bins = stored_bins(booster.ensemble, rows.rows, trees)

    def misfit(recipe: Growth) -> float:
        return float(np.abs(_try(recipe, stored, rows, bins)).mean())

    least, recipe = np.inf, None
    for other in _criteria(training, *found, bins):
        if least > _SAME and (own := misfit(other)) < least:
            least, recipe = own, other
    assert recipe is not None
    # The stored trees have a smallest leaf and gain whether or not a limit set it, so each must prove itself.
    usual = {
        "min_gain": 0.0,
        "may_meet": np.ones_like(recipe.rules.may_meet),
        "min_rows": 1.0,
        # XGBoost's damping and least curvature are both 1, and other trainers have neither.
        "min_curvature": min(recipe.rules.min_curvature, recipe.rules.damping + _TINY),
    }
    for name, limit in usual.items():
        if misfit(other := recipe.ruled(**{name: limit})) < least + _SAME / 10:
            recipe = other
    # Trees that tried only some features gain less than ours. Pairs cannot describe groups that overlap.
    excess, meet = _try(recipe, stored, rows, bins), recipe.rules.may_meet
    tolerance = _NEAR if recipe.rules.counts_by_curvature else _SAME
    is_same = max(abs(excess.mean()), np.median(abs(excess))) <= tolerance
    return recipe if is_same and np.array_equal(meet @ meet, meet) else None


def _replay(booster: Booster, trees: Integers, rows: Group) -> list[_Stored]:
    e = booster.ensemble
    scores, n_summed, picked = np.tile(e.base, (len(rows), 1)), 0, []
    for tree in trees:
        earlier = slice(n_summed, booster.rounds[booster.round_of[tree]][0].start)
        scores, n_summed = scores + sum_leaves(e.only(earlier), rows.leaves[earlier], e.value), earlier.stop
        picked.append(_Stored(keep_trees(e, tree[None]), rows.leaves[tree] - e.offsets[tree], scores))
    return picked


def _read_line_search(stored: list[_Stored], rows: Group, loss: Loss) -> tuple[Loss, float] | None:
    """Return the quantile and the rate that give the leaves. Trainers differ by a rank in taking one."""

    def at(level: float, beside: float) -> Floats:
        found = [
            quantiles(s.leaves, (rows.labels - s.scores)[:, s.output], level, s.tree.n_nodes, beside=beside)
            for s in stored
        ]
        return np.concatenate(found)[is_leaf]

    is_leaf = np.concatenate([s.tree.is_leaf for s in stored])
    steps = np.concatenate([s.tree.value[:, 0] for s in stored])[is_leaf]
    nearby = sorted(range(-_N_LEVEL_STEPS, _N_LEVEL_STEPS + 1), key=abs) if loss.takes else [0]
    for level in (round(loss.parameter + _LEVEL_STEP * n, 6) for n in nearby):
        low, middle, high = (at(level, beside) for beside in (-1.01, 0, 1.01))
        is_clear = np.abs(middle) > np.abs(middle).max() / 100
        rate = float(f"{np.median(steps[is_clear] / middle[is_clear]):.2g}") if is_clear.any() else np.nan
        slack = 1e-5 * rows.labels.std()  # for rounding
        strays = np.mean(~((rate * low - slack <= steps) & (steps <= rate * high + slack)))
        if strays <= _MOST_STRAYS:
            return loss.at(level), rate
    return None


def _criteria(training: Training, loss: Loss, rate: float, bins: Bins) -> Iterator[Growth]:
    """Yield the recipe as XGBoost, LightGBM and scikit-learn's older booster would search for splits.

    Each limit is as tight as the stored trees allow.
    """
    counts, e = training.counts, training.booster.ensemble
    sizes = counts.forget_count + counts.anchor_count
    gradients = (training.forget.gradient + training.anchors.gradient)[:, 0]
    curvatures = (training.forget.curvature + training.anchors.curvature)[:, 0] + _TINY
    damping = 0.0 if loss.searches_line else float(training.newton.damping)

    def least_gain(masses: Floats) -> float:
        own = gains(gradients, masses, damping)
        return max(_NEARLY * float((own[e.left] + own[e.right] - own)[~e.is_leaf].min()), 0.0)

    rules = Rules(
        max_depth=e.height,
        max_leaves=int(np.diff(e.offsets).max() + 1) // 2,
        min_rows=max(1.0, float(sizes.min())),
        counts_by_curvature=False,
        min_curvature=_NEARLY * float(curvatures[training.booster.n_first_nodes :].min()),
        min_gain=least_gain(curvatures),
        damping=damping,
        may_meet=_features_that_meet(e, bins),
    )
    usual = Growth(loss, rate, rules, is_flat=False)
    if not loss.searches_line:
        yield usual
        # LightGBM rounds its estimate bin by bin, so a few of its leaves fall short.
        estimated = (curvatures * (sizes / curvatures)[e.parent])[e.is_leaf]
        yield usual.ruled(
            min_rows=_NEARLY * float(np.quantile(estimated, _SMALLEST)), counts_by_curvature=True
        )
    yield replace(usual, is_flat=True).ruled(min_curvature=_TINY, min_gain=least_gain(sizes))


def _features_that_meet(e: Ensemble, bins: Bins) -> Flags:
    """Return the (columns, columns) pairs that share a stored path, which keeps interaction constraints."""
    column, meet = np.searchsorted(bins.features, e.feature), np.eye(len(bins.features), dtype=bool)
    splits = above = np.flatnonzero(~e.is_leaf).astype(np.int32)
    for _ in range(e.height):
        above = e.parent[above]
        meet[column[splits], column[above]] = True
    return meet | meet.T


def _try(recipe: Growth, stored: list[_Stored], rows: Group, bins: Bins) -> Floats:
    """Return the (trees,) logarithms of our trees' gain over the stored ones', on the same residuals."""
    grower, excess = Grower(bins, recipe.rules, len(rows)), []
    for s in stored:
        gradient, _, curvature = (
            part[:, s.output] for part in recipe.pull(rows.labels, s.scores, rows.weights)
        )
        ours, theirs = (
            gains(leaf_sums(leaves, gradient), leaf_sums(leaves, curvature), recipe.rules.damping).sum()
            for leaves in (grower.grow(gradient, curvature)[1], s.leaves)
        )
        excess.append(np.log((ours + 1e-300) / (theirs + 1e-300)))
    return np.array(excess)
