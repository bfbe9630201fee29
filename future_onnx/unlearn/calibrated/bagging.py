"""What a forest owes to the forget rows. Its leaves are means of labels."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from converters.ensemble import Ensemble, Floats, Link
from converters.routing import sum_leaves, sum_rows
from future_onnx.unlearn.calibrated.census import Census, Group
from future_onnx.unlearn.calibrated.contrasts import Contrasts
from future_onnx.unlearn.calibrated.estimate import Estimate
from future_onnx.unlearn.calibrated.means import refit_means
from future_onnx.unlearn.calibrated.recipe import per_class, row_weights
from future_onnx.unlearn.calibrated.sweeps import shrunk_mean, sum_down, tally

_NOISE_Z2 = 4.0  # squared z-score past which a split is more signal than noise
_TYPICAL_Z2 = 3.0  # of a forest's median split, which tells roughly how many rows trained it
_GAIN, _GAIN_SPREAD = 1.8, 0.7  # the usual scale of the influence, and the spread of its logarithm
_STIFFNESS, _URGENCY = 10.0, 5.0
_LEAN = 1.8  # the fit meets only a part of this wish, since a leaf cannot pass 1


def read_forest(census: Census, weights: Floats | None) -> Estimate:
    e, forget = census.ensemble, census.forget
    label_sums = [sum_rows(e, g.leaves, g.labels - e.base) for g in (forget, census.anchors)]
    complete = census.is_complete(_reproduces(census, label_sums[0] + label_sums[1]))
    n_trained = census.n_given if complete else _guess_n_trained(census)
    remaining = census.remaining(n_trained)
    paths = _Paths.of(census, remaining, weights)
    gain, bootstrapped = _calibrate(census, paths, n_trained)
    paths = replace(paths, gain=gain)
    gain, bootstrapped = _calibrate(census, paths, n_trained)
    influence = gain * paths.influence(forget)
    if bootstrapped and not complete:
        influence = _correct_by_out_of_bag(census, paths, influence, gain)
    elif not census.labelled and len(forget) < 30:
        influence = _trust_out_of_bag(census, paths, influence)
    lean = (
        _LEAN
        * gain
        * len(forget)
        / max(n_trained - len(forget), 1)
        * paths.influence(census.held)
        * census.labelled
    )
    lean *= 1 - paths.mean(census.held, np.isinf(paths.pull) * 1.0)  # A grown-out leaf can lean no further.
    refitted = replace(e, value=refit_means(census, remaining, *label_sums)) if census.sees_retained else e
    return Estimate(
        complete, n_trained, refitted, influence, paths.mass, remaining, paths.noise, _STIFFNESS, _URGENCY,
        lean,
    )  # fmt: skip


@dataclass(frozen=True)
class _Paths:
    """Sums along the path to each node, from which a row's influence on its own score follows."""

    census: Census
    weights: Floats | None
    mass: Floats  # (nodes, 1)
    own: Floats  # (nodes, 1) the share of its label that a row lends the leaf, ...
    displaced: Floats  # (nodes, width) ... and the ancestors' means that this displaces
    pull: Floats  # (nodes, 1) leverage times the search factor; infinite where a leaf is grown out
    noise: Floats  # (nodes, width)
    gain: float = _GAIN

    @cached_property
    def reach(self) -> Floats:
        """(nodes, 1) the share of its error that a row would fix if it were drawn once."""
        return -np.expm1(-self.gain * self.pull - 1 / self.mass)

    @classmethod
    def of(cls, census: Census, remaining: Floats, weights: Floats | None) -> "_Paths":
        e = census.ensemble
        splits, z2, variance = _score_splits(census, remaining)
        limit: Floats | float = _NOISE_Z2
        if e.value.shape[1] > 1:  # Noise averaged over many classes strays less.
            limit /= np.sqrt(np.maximum(1, 1 / np.maximum(1 - variance, 1e-9) - 1)).take(e.parent, axis=0)
        damping = np.sqrt(1 + (z2 / limit) ** 2)
        noise_share = 1 / (damping * np.sqrt(damping))
        pull = z2 * noise_share * splits.leverage
        lent = -np.expm1(-1.5 * pull) / 1.5
        displaced = sum_down(e, lent * (splits.mean - splits.step))
        sum_down(e, pull)[_grown_out(e, splits.mass, variance)] = np.inf
        noise = sum_down(e, noise_share * splits.step) * splits.mass * e.is_leaf[:, None]
        return cls(census, weights, splits.mass, sum_down(e, lent), displaced, pull, noise)

    def mean(self, group: Group, amounts: Floats, trees: slice = slice(None)) -> Floats:
        """Return the (rows, outputs) mean over trees of (nodes, 1 or width) amounts at each row's leaves."""
        e = self.census.ensemble.only(trees)
        if amounts.shape[1] < e.value.shape[1]:
            return np.take(amounts, group.leaves[trees]).mean(axis=0)[:, None]
        return sum_leaves(e, group.leaves[trees], amounts) / e.n_voters

    def influence(self, group: Group, trees: slice = slice(None)) -> Floats:
        """Return each row's (rows, outputs) influence on itself, up to a factor."""
        e = self.census.ensemble
        influence = self.mean(group, self.own, trees) * (group.labels - e.base) - self.mean(
            group, self.displaced, trees
        )
        reach = self.mean(group, self.reach)
        if self.weights is not None:
            relative = (
                row_weights(group.labels, self.weights)
                * (per_class(group.scores) @ (1 / self.weights))[:, None]
            )
            influence *= relative ** (1 - reach)
        # A retained twin has already taught the trees most of what the row could.
        return (
            influence * np.exp(-reach * _n_twins(self.census, group)[:, None])
            if group is self.census.forget
            else influence
        )

    def out_of_bag(self, group: Group, trees: slice = slice(None)) -> Floats:
        """Return the same from the bootstrap alone: noisy, but unbiased where the trees are grown out.

        A row is drawn Poisson(1) times, which leaves exp(-reach) of the error that it would have had unseen.
        """
        e = self.census.ensemble
        odds = np.expm1(self.reach)
        return self.mean(group, odds, trees) * (group.labels - e.base) - self.mean(
            group, odds * e.value * e.n_voters, trees
        )


def _score_splits(census: Census, remaining: Floats) -> tuple[Contrasts, Floats, Floats]:
    """Return the contrasts, their (nodes, 1) squared z-scores, and the (nodes, 1) variance of labels."""
    e = census.ensemble
    votes = e.value * e.n_voters
    splits = Contrasts.of(e, votes, np.maximum(remaining + census.forget_count, 1)[:, None])
    if e.link is Link.PROBABILITY:
        variance = np.einsum("nk,nk->n", splits.mean, 1 - splits.mean)[:, None]
    else:
        group, n_rows = (
            (census.anchors, census.anchor_count) if census.labelled else (census.forget, census.forget_count)
        )
        within = shrunk_mean(e, tally(e, group.leaves, (group.labels - group.scores) ** 2), n_rows, 2.0)
        centred = votes - splits.mean[e.roots].mean()
        squares = Contrasts.of(e, np.hstack([centred, centred**2]), splits.mass).mean
        variance = np.maximum(squares[:, 1:] - squares[:, :1] ** 2, 0) + within
    floor = 1e-9 * variance[e.roots].mean() + 1e-300
    energy = np.einsum("nk,nk->n", splits.step, splits.step)[:, None]
    return splits, energy / (splits.leverage * np.maximum(variance.take(e.parent, axis=0), floor)), variance


def _grown_out(e: Ensemble, mass: Floats, variance: Floats) -> Floats:
    """Return the (nodes, 1) leaves that stopped because their rows agreed, and not at a limit."""
    short = (e.is_leaf & (e.depth < e.depth.max()))[:, None]
    if e.link is Link.PROBABILITY:
        return short & (variance < 1e-5)
    return short & (short.any() and np.median(mass[short]) < 3)


def _reproduces(census: Census, label_sums: Floats) -> bool:
    """Whether the given rows' means are the leaves, as in a forest grown on all of them without bootstrap."""
    e = census.ensemble
    first = slice(e.offsets[min(5, e.n_trees)])
    given = ((census.forget_count + census.anchor_count) * e.is_leaf)[first, None]
    votes = e.value[first] * e.n_voters
    telling = (
        (votes * (1 - votes)).any() if e.link is Link.PROBABILITY else True
    )  # Pure leaves fit any subset.
    return bool(
        census.labelled
        and telling
        and np.allclose(label_sums[first], votes * given, 1e-4, 1e-5 * np.abs(votes).max())
    )


def _guess_n_trained(census: Census) -> float:
    e, (n_empty, n_lone) = census.ensemble, census.rare_leaves
    if e.weight is not None:  # The bootstrap draws as many rows as there are.
        return max(float(np.median(e.weight[e.roots])), census.n_known)
    if census.retain and n_empty < 0.5 * n_lone:
        return max(census.n_given / (1 - n_empty / n_lone), census.n_known)
    least = max(census.n_known, 1.5 * np.count_nonzero(e.is_leaf) / e.n_trees)
    if e.link is not Link.PROBABILITY and e.depth.max() > 1.5 * np.log2(least) + 2:
        return float(least)  # Grown out, so each distinct row drawn has its own leaf.
    z2 = _score_splits(census, census.remaining(4 * least))[1][::7]
    return float(max(least, 4 * least * _TYPICAL_Z2 / np.median(z2[z2 > 0]))) if z2.any() else float(least)


def _calibrate(census: Census, paths: _Paths, n_trained: float) -> tuple[float, bool]:
    """Return the factor for `paths.influence`, and whether the trees were grown on bootstrap samples.

    A tree fits the rows that it drew better than it fits all rows. That gap measures its overfitting, and
    shows in any labelled training rows, with no holdout and no knowledge of which rows were drawn.
    """
    e = census.ensemble
    votes = e.value * e.n_voters
    centre = (census.anchors.scores - e.base).mean(axis=0)
    tilt = np.expm1(paths.reach) / np.maximum(paths.reach, 1e-9) * (votes - centre)
    fitted = np.einsum("nk,nk->n", tilt, votes)[:, None]
    groups = [census.forget]
    if census.labelled:
        groups.append(census.anchors if n_trained <= census.n_given else census.probes)
    observed, predicted = [], []
    for group in groups:
        labels, weight = group.labels - e.base, row_weights(group.labels, paths.weights)
        gap = paths.mean(group, fitted).sum(axis=1, keepdims=True) - (paths.mean(group, tilt) * labels).sum(
            axis=1, keepdims=True
        )
        observed.append(weight * gap)
        influence = paths.influence(group)
        expected = (influence * (labels - centre)).sum(axis=1, keepdims=True)
        if not e.link.classifies:  # Up to a third of that is signal, which the row's own error leaves out.
            error = group.labels - group.scores
            along = (
                error
                * (labels - centre)
                * (influence * np.sign(error)).sum()
                / max(np.abs(error).sum(), 1e-300)
            )
            expected = along if along.sum() > 0.7 * expected.sum() else 0.7 * expected
        predicted.append(weight * expected)
    gaps, expected = np.vstack(observed), np.vstack(predicted)
    if len(gaps) < 30 or expected.mean() <= 0:
        return _GAIN, False
    ratio = gaps.mean() / expected.mean()
    variance = (
        np.var(gaps - ratio * expected) / expected.mean() ** 2 * max(1 - len(gaps) / n_trained, 0) / len(gaps)
    )
    variance += 4 * _GAIN**2 / len(gaps)
    if ratio < 0.15 * _GAIN or ratio**2 < 4 * variance:
        return _GAIN, False
    trust = _GAIN_SPREAD**2 / (_GAIN_SPREAD**2 + variance / ratio**2)
    return float(_GAIN * (min(ratio / _GAIN, 8)) ** trust), True


def _correct_by_out_of_bag(census: Census, paths: _Paths, influence: Floats, gain: float) -> Floats:
    """Move towards the bootstrap's estimate, as far as two halves of the forest agree that it differs."""
    e, forget = census.ensemble, census.forget
    if e.n_trees < 10 or e.value.shape[1] < e.n_outputs:
        return influence
    halves = slice(e.n_trees // 2), slice(e.n_trees // 2, None)
    unbiased = [paths.out_of_bag(forget, half) for half in halves]
    scale = (influence * influence).sum() / max((influence * (unbiased[0] + unbiased[1]) / 2).sum(), 1e-30)
    first, second = (
        scale * u - gain * paths.influence(forget, half) for u, half in zip(unbiased, halves, strict=True)
    )
    difference = (first + second) / 2
    agreement = (first * second).sum() / max((difference**2).sum(), 1e-30)
    corrected: Floats = influence + np.clip(1.5 * agreement, 0, 0.6) * paths.mean(
        forget, paths.reach
    ) * difference * (scale < 3)
    return corrected


def _trust_out_of_bag(census: Census, paths: _Paths, influence: Floats) -> Floats:
    """For rows too few to calibrate by, use the bootstrap's estimate as far as their leaves are grown out."""
    e, forget = census.ensemble, census.forget
    if e.value.shape[1] < e.n_outputs:
        return influence
    grown = np.isinf(paths.pull[forget.leaves, 0])
    votes = e.value[forget.leaves] * e.n_voters + e.base
    # Only a row that a tree never drew can disagree with a leaf that was grown out.
    if not (grown & ~np.isclose(votes, forget.labels, 1e-4, 1e-6).all(axis=2)).any():
        return influence
    trust = grown.mean(axis=0)[:, None] ** 2
    return trust * paths.out_of_bag(forget) + (1 - trust) * influence


def _n_twins(census: Census, group: Group) -> Floats:
    """Return how many anchors repeat each row, label and all."""
    if not census.labelled:
        return np.zeros(len(group))
    mix = np.random.default_rng(0).random(group.rows.shape[1] + group.labels.shape[1])
    keys, known = (
        np.einsum(
            "nk,k->n", np.nan_to_num(np.hstack([g.rows, g.labels]), nan=-0.5, posinf=1e30, neginf=-1e30), mix
        )
        for g in (group, census.anchors)
    )
    known.sort()
    return (np.searchsorted(known, keys, "right") - np.searchsorted(known, keys)).astype(float)
