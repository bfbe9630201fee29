"""A row's influence on its own score in a forest, summed over the splits on its paths."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Flags, Floats, Link
from future_onnx.trees.routing import sum_leaves
from future_onnx.trees.sweeps import shrunk_mean, sum_down, sum_up, tally
from future_onnx.unlearn import constants
from future_onnx.unlearn.edits.values import is_among
from future_onnx.unlearn.influence.contrasts import Contrasts, dots
from future_onnx.unlearn.influence.scale import Split
from future_onnx.unlearn.recipe.shape import has_random_cuts
from future_onnx.unlearn.rows.counts import NodeCounts
from future_onnx.unlearn.rows.group import Group, repeats_label

_PURE_SHARE = 0.8  # of the leaves above the depth limit. Rows that differ only in label leave a few mixed.
_LEAST_REPEATS = 0.15  # of a row's leaves, which takes a bootstrap of a sixth of the rows
MOST_DRAWS = 2.0  # of a row, past which too few trees never saw it


@dataclass(frozen=True)
class Paths:
    """What each split, and the sum of those above it, owes to one row that passes."""

    counts: NodeCounts
    splits: Contrasts
    noise_share: Floats  # (nodes, 1) of each contrast
    pull: Floats  # (nodes, 1) its leverage, times what the search for splits adds
    grown_out: Flags  # (nodes, 1) leaves that stopped because their rows agreed, and not at a limit
    sampling: float  # how often a tree draws a row, on average
    gain: float  # scales the influence

    @classmethod
    def of(cls, counts: NodeCounts, remaining: Floats, grown_out: Flags, sampling: float) -> "Paths":
        e = counts.ensemble
        splits, z2, variance = score_splits(counts, sampling * remaining)
        z2 /= counts.crowding(remaining)
        strength = z2 / constants.FOREST_NOISE_Z2
        if e.link is Link.PROBABILITY and e.value.shape[1] > 1:  # Noise averaged over classes strays less.
            n_classes = 1 / np.maximum(1 - variance, 1e-9)
            strength *= np.sqrt(np.maximum(n_classes - 1, 1)).take(e.parent, axis=0)
        damping = np.sqrt(1 + strength * strength)
        noise_share = 1 / (damping * np.sqrt(damping))
        searched = constants.FOREST_GAIN * (1 if counts.sees_retained else constants.BLIND_GAIN)
        gain = constants.RANDOM_CUT_GAIN if has_random_cuts(e) else searched
        return cls(counts, splits, noise_share, z2 * noise_share * splits.leverage, grown_out, sampling, gain)

    @property
    def votes(self) -> Floats:
        """(nodes, width) the mean of the leaves below."""
        return self.splits.mean

    @cached_property
    def reach(self) -> Floats:
        """(nodes, 1) the share of its error that a row would mend if it were drawn once."""
        pull = sum_down(self.counts.ensemble, self.pull.copy())
        return np.where(self.grown_out, 1.0, -np.expm1(-self.gain * pull - 1 / self.splits.mass))

    @cached_property
    def lent(self) -> tuple[Floats, Floats]:
        return self._lend(1.0)

    def mean(self, group: Group, amounts: Floats, trees: slice = slice(None)) -> Floats:
        """Return the (rows, outputs) mean over trees of (nodes, 1 or width) amounts at each row's leaves."""
        e = self.counts.ensemble.only(trees)
        means = sum_leaves(e, group.leaves[trees], amounts) / e.n_voters
        return means[:, :1] if amounts.shape[1] < e.value.shape[1] else means

    def draws(self, group: Group) -> Floats:
        """Return (rows, 1) how often a tree draws each row, or one like it, on average."""
        return self.sampling * group.weights * (self.counts.n_alike if group is self.counts.forget else 1)

    def influence(
        self, group: Group, trees: slice = slice(None), lent: tuple[Floats, Floats] | None = None
    ) -> Floats:
        """Return each row's (rows, outputs) influence on itself."""
        share, displaced = (self.mean(group, part, trees) for part in lent or self.lent)
        reach = self.mean(group, self.reach) + 1e-12
        # Each further draw mends its share of what the others left. The gain is set for one on average.
        mended = np.expm1(-reach * self.draws(group)) / np.expm1(-reach)
        if group is self.counts.forget:  # A retained twin has already taught the trees most of what it could.
            mended *= np.exp(-reach * self.sampling * self.counts.n_twins[:, None])
        return np.asarray(
            self.gain * mended * (share * (group.labels - self.counts.ensemble.base) - displaced)
        )

    def out_of_bag(self, trees: slice = slice(None)) -> Floats:
        """Return the forget rows' influence by the bootstrap alone: noisy, but unbiased if grown out."""
        forget, (odds, votes) = self.counts.forget, self._odds
        once = self.mean(forget, odds, trees) * (forget.labels - self.counts.ensemble.base)
        reach = self.mean(forget, self.reach) + 1e-12
        # A row that is drawn often leaves too few trees that never saw it, so that is not followed far.
        factor = np.expm1(reach * np.minimum(self.draws(forget), MOST_DRAWS)) / np.expm1(reach)
        return np.asarray(factor * (once - self.mean(forget, votes, trees)))

    def left_out(self) -> Floats:
        """Return the forget rows' influence, if each is in every tree once, and never alone in a leaf."""
        e, forget, mass = self.counts.ensemble, self.counts.forget, np.maximum(self.splits.mass, 2)
        # Taking a row out of a mean is exact, and the search for splits adds to that.
        left = np.exp(-constants.RANDOM_CUT_SEARCH * sum_down(e, self.pull.copy())) * (1 - 1 / mass)
        return np.asarray((1 / self.mean(forget, left) - 1) * (forget.labels - forget.scores))

    @cached_property
    def noise(self) -> Floats:
        """(nodes, width) the part of each vote that is mostly noise."""
        return sum_down(self.counts.ensemble, self._wide_share * self.splits.step)

    def split(self, group: Group, *, is_trained: bool = True) -> Split:
        noise = self.mean(group, self.noise)
        if not is_trained:
            return Split(group, noise, 0 * noise, 0 * noise)
        return Split(group, noise, self.influence(group), self.influence(group, lent=self._lent_to_noise))

    @cached_property
    def _wide_share(self) -> Floats:
        """Some signal may be taken for noise, since whatever measures the noise also shows the signal."""
        return np.sqrt(self.noise_share)

    @cached_property
    def _lent_to_noise(self) -> tuple[Floats, Floats]:
        return self._lend(self._wide_share)

    @cached_property
    def _odds(self) -> tuple[Floats, Floats]:
        """The (nodes, 1) error that the draws mended for each unit left, and the votes weighted by that."""
        odds = np.expm1(self.reach)
        return odds, odds * self.votes

    def _lend(self, part: Floats | float) -> tuple[Floats, Floats]:
        """Return the (nodes, 1) share of its label that a row lends, and the means that this displaces."""
        e, lent = self.counts.ensemble, -part * np.expm1(-self.pull)
        displaced = sum_down(e, lent * (self.splits.mean - self.splits.step))
        return sum_down(e, lent), displaced


def score_splits(counts: NodeCounts, remaining: Floats) -> tuple[Contrasts, Floats, Floats]:
    """Return the contrasts, their (nodes, 1) squared z-scores, and the (nodes, 1) variance of labels."""
    e = counts.ensemble
    votes = e.value * e.n_voters
    splits = Contrasts.of(e, votes, np.maximum(remaining + counts.forget_count, 1)[:, None])
    if e.link is Link.PROBABILITY:
        variance = dots(splits.mean, 1 - splits.mean)
    else:
        group = counts.anchors if counts.labelled else counts.forget
        n_rows = counts.anchor_count if counts.labelled else counts.forget_count
        errors = tally(e, group.leaves, (group.labels - group.scores) ** 2).sum(axis=1, keepdims=True)
        # The spread between a node's leaves is the sum of what the splits below it explain.
        explained = splits.mass * dots(splits.step, splits.step)
        between = (sum_up(e, explained.copy()) - explained) / splits.mass
        variance = np.maximum(between, 0) + shrunk_mean(e, errors, n_rows, 2.0)
    above = np.maximum(variance.take(e.parent, axis=0), 1e-9 * abs(variance[e.roots].mean()) + 1e-200)
    return splits, dots(splits.step, splits.step) / (splits.leverage * above), variance


def grown_out_leaves(e: Ensemble, trained: Group) -> Flags:
    """Return the (nodes, 1) leaves that stopped because their rows agreed."""
    sample = trained[:200]
    short = e.is_leaf & (e.depth < e.depth.max())
    if e.link is not Link.PROBABILITY:  # Each such leaf then holds one row's label.
        repeats = repeats_label(e, sample) & short[sample.leaves]
        is_shown = repeats.sum() > _LEAST_REPEATS * short[sample.leaves].sum()
        return np.asarray(short[:, None] & (is_shown or _trees_share_labels(e, sample)))
    votes = e.value * e.n_voters
    is_pure = short & (dots(votes, 1 - votes)[:, 0] < 1e-5)
    # Under a limit on leaf size, a row of another class would have made a pure leaf mixed, and not split it.
    return np.asarray(is_pure[:, None] & (is_pure.sum() > _PURE_SHARE * short.sum()))


def _trees_share_labels(e: Ensemble, rows: Group) -> bool:
    """Whether a regressor's second tree repeats the first's leaves as often as a bootstrap draws a row.

    That shows leaves of one label even to rows that were never trained on, unless labels repeat anyway.
    """
    first, second = (e.value[e.is_leaf & (e.tree == tree), 0] for tree in (0, 1))
    are_varied = len(np.unique(rows.labels)) > max(len(rows) / 2, 10) and len(first) > 100
    return bool(are_varied and 0.5 < is_among(first, np.sort(second)).mean() < 0.8)
