"""A row's influence on its own score, summed over the splits on its paths."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from converters.ensemble import Flags, Floats, Link
from converters.routing import sum_leaves
from future_onnx.unlearn.influence.census import Census, Group
from future_onnx.unlearn.influence.contrasts import Contrasts
from future_onnx.unlearn.influence.recipe import has_random_cuts, per_class, row_weights
from future_onnx.unlearn.sweeps import shrunk_mean, sum_down, sum_up, tally

_SEARCHED_GAIN, _RANDOM_GAIN = 1.8, 0.95  # usual where thresholds were searched for, and drawn at random
_NOISE_Z2 = 4.0  # squared z-score past which a split is more signal than noise
_MOST_LENT = 2 / 3  # of a row's residual, by any one split, before the gain
_PURE_SHARE = 0.8  # of the leaves above the depth limit. Rows that differ only in label leave a few mixed.


@dataclass(frozen=True)
class Paths:
    """Sums along the path to each node."""

    census: Census
    weights: Floats | None  # (classes,)
    mass: Floats  # (nodes, 1) rows
    votes: Floats  # (nodes, width) the mean of the leaves below
    lent: Floats  # (nodes, 1) the share of its label that a row lends the node, ...
    displaced: Floats  # (nodes, width) ... and the ancestors' means that this displaces
    pull: Floats  # (nodes, 1) leverage times the search factor
    grown_out: Flags  # (nodes, 1) leaves that stopped because their rows agreed, and not at a limit
    gain: float  # scales the influence

    @classmethod
    def of(cls, census: Census, remaining: Floats, weights: Floats | None) -> "Paths":
        e = census.ensemble
        splits, z2, variance = score_splits(census, remaining)
        strength = z2 / _NOISE_Z2
        if (
            e.link is Link.PROBABILITY and e.value.shape[1] > 1
        ):  # Noise averaged over many classes strays less.
            n_classes = 1 / np.maximum(1 - variance, 1e-9)
            strength *= np.sqrt(np.maximum(n_classes - 1, 1)).take(e.parent, axis=0)
        damping = np.sqrt(1 + strength * strength)
        noise_share = 1 / (damping * np.sqrt(damping))
        pull = z2 * noise_share * splits.leverage
        lent = -_MOST_LENT * np.expm1(-pull / _MOST_LENT)
        displaced = sum_down(e, lent * (splits.mean - splits.step))
        gain = _RANDOM_GAIN if has_random_cuts(e) else _SEARCHED_GAIN
        grown_out = _grown_out(census, variance)
        return cls(
            census,
            weights,
            splits.mass,
            splits.mean,
            sum_down(e, lent),
            displaced,
            sum_down(e, pull),
            grown_out,
            gain,
        )

    @cached_property
    def reach(self) -> Floats:
        """(nodes, 1) the share of its error that a row would mend if it were drawn once."""
        return np.where(self.grown_out, 1.0, -np.expm1(-self.gain * self.pull - 1 / self.mass))

    def mean(self, group: Group, amounts: Floats, trees: slice = slice(None)) -> Floats:
        """Return the (rows, outputs) mean over trees of (nodes, 1 or width) amounts at each row's leaves."""
        e = self.census.ensemble.only(trees)
        means = sum_leaves(e, group.leaves[trees], amounts) / e.n_voters
        return means[:, :1] if amounts.shape[1] < e.value.shape[1] else means

    def influence(self, group: Group, trees: slice = slice(None)) -> Floats:
        """Return each row's (rows, outputs) influence on itself."""
        labels = group.labels - self.census.ensemble.base
        influence = self.mean(group, self.lent, trees) * labels - self.mean(group, self.displaced, trees)
        if self.weights is not None:
            around = per_class(group.scores) @ (1 / self.weights[:, None])
            influence *= (row_weights(group.labels, self.weights) * around) ** (
                1 - self.mean(group, self.reach)
            )
        if group is self.census.forget:  # A retained twin has already taught the trees most of what it could.
            influence *= np.exp(-self.mean(group, self.reach) * self.census.n_twins[:, None])
        return self.gain * influence

    def out_of_bag(self, trees: slice = slice(None)) -> Floats:
        """Return the forget rows' influence by the bootstrap alone: noisy, but unbiased if grown out."""
        forget, (odds, votes) = self.census.forget, self._odds
        labels = self.mean(forget, odds, trees) * (forget.labels - self.census.ensemble.base)
        return labels - self.mean(forget, votes, trees)

    @cached_property
    def _odds(self) -> tuple[Floats, Floats]:
        """The (nodes, 1) error that the draws mended for each unit left, and the votes weighted by that."""
        odds = np.expm1(self.reach)
        return odds, odds * self.votes


def score_splits(census: Census, remaining: Floats) -> tuple[Contrasts, Floats, Floats]:
    """Return the contrasts, their (nodes, 1) squared z-scores, and the (nodes, 1) variance of labels."""
    e = census.ensemble
    votes = e.value * e.n_voters
    splits = Contrasts.of(e, votes, np.maximum(remaining + census.forget_count, 1)[:, None])
    if e.link is Link.PROBABILITY:
        variance = dots(splits.mean, 1 - splits.mean)
    else:
        group = census.anchors if census.labelled else census.forget
        n_rows = census.anchor_count if census.labelled else census.forget_count
        errors = tally(e, group.leaves, (group.labels - group.scores) ** 2).sum(axis=1, keepdims=True)
        # The spread between a node's leaves is the sum of what the splits below it explain.
        explained = splits.mass * dots(splits.step, splits.step)
        between = (sum_up(e, explained.copy()) - explained) / splits.mass
        variance = np.maximum(between, 0) + shrunk_mean(e, errors, n_rows, 2.0)
    above = np.maximum(variance.take(e.parent, axis=0), 1e-9 * abs(variance[e.roots].mean()) + 1e-200)
    return splits, dots(splits.step, splits.step) / (splits.leverage * above), variance


def dots(first: Floats, second: Floats) -> Floats:
    """Return the (n, 1) dot products of matching rows."""
    products: Floats = np.einsum("nk,nk->n", first, second)
    return products[:, None]


def isolates_rows(census: Census) -> bool:
    """Whether a regressor's trees grow until a leaf holds one row, and so that row's very label."""
    e, sample = census.ensemble, census.forget[:200]
    short = e.depth[sample.leaves] < e.depth.max()
    repeats = np.isclose(e.value[sample.leaves] * e.n_voters + e.base, sample.labels, rtol=1e-5).all(axis=2)
    return bool(np.sum(repeats & short) > 0.4 * short.sum())


def _grown_out(census: Census, variance: Floats) -> Flags:
    e = census.ensemble
    short = (e.is_leaf & (e.depth < e.depth.max()))[:, None]
    if e.link is not Link.PROBABILITY:
        return short & isolates_rows(census)
    is_pure: Flags = short & (variance < 1e-5)
    # Under a limit on leaf size, a row of another class would have made a pure leaf mixed, and not split it.
    return is_pure & (is_pure.sum() > _PURE_SHARE * short.sum())
