"""A booster's training, as far as the given rows reveal it: learning rate, damping and noise level."""

from dataclasses import dataclass, replace

import numpy as np

from future_onnx.errors import BadData
from future_onnx.kernels import in_background
from future_onnx.trees.ensemble import Floats
from future_onnx.trees.sweeps import shrunk_mean
from future_onnx.unlearn import constants
from future_onnx.unlearn.influence.booster.replay import Booster, Sums
from future_onnx.unlearn.influence.booster.symmetric import FEWEST_ROWS, level_strength
from future_onnx.unlearn.influence.contrasts import Contrasts
from future_onnx.unlearn.losses import Loss
from future_onnx.unlearn.recipe.shape import is_symmetric
from future_onnx.unlearn.rows.counts import NodeCounts
from future_onnx.unlearn.rows.group import group_of

_OPENING_ROUNDS = 20  # that are replayed on every row, if the others cannot be
_EXACT = 1e-3  # a misfit that only rounding explains
_CLOSE = 0.1  # a misfit below which the damping can be read too
_FEW_CANDIDATES = 100  # splits that were tried, and that no tree shows
_MOST_SIGNAL = 0.6  # however short the booster
_RATES_AGREE = 1.3  # between the rates that all leaves and the large ones show, where rows are a fair sample
_OWN_ROWS = 3  # forget rows whose residuals tell as much as the usual dispersion
_PRIOR_ROWS = 10  # that a parent's figure, or the usual one, counts for


@dataclass(frozen=True)
class Newton:
    """Each leaf is about rate * gradient / (curvature + damping)."""

    rate: float
    damping: float
    misfit: float  # 0 if the given rows reproduce the leaves; otherwise about the share of rows not given
    unit: float  # the curvature of a typical row

    @property
    def is_exact(self) -> bool:
        return self.misfit < _EXACT


@dataclass(frozen=True)
class Training:
    counts: NodeCounts
    booster: Booster
    loss: Loss
    forget: Sums
    anchors: Sums
    newton: Newton
    row_curvature: Floats  # (nodes, width) of a typical row there
    dispersion: Floats  # (nodes, width) squared residuals over curvature

    @classmethod
    def of(cls, counts: NodeCounts, booster: Booster, loss: Loss) -> "Training":
        e = counts.ensemble
        await_rest = in_background(lambda: _replay_forget(counts, booster, loss))
        anchors, (forget, opening) = booster.replay(counts.anchors, loss), await_rest()
        newton = _fit_newton(booster, counts, forget, anchors)
        newton = _as_stated(replace(opening, unit=newton.unit) if opening else newton, counts, loss)
        # Made-up rows were never fitted, so they are less sure than training rows, and count as one in all.
        worth = 1.0 if counts.retain else 1 / len(counts.anchors)
        curvature = forget.curvature + worth * anchors.curvature
        row_curvature = shrunk_mean(e, curvature, counts.forget_count + worth * counts.anchor_count, 1.0)
        square, curvature = (
            own + counts.labelled * others
            for own, others in ((forget.square, anchors.square), (forget.curvature, anchors.curvature))
        )
        dispersion = shrunk_mean(e, square, curvature, _PRIOR_ROWS * newton.unit)
        if not counts.labelled:  # The anchors' residuals at the first root are then the model's whole signal.
            signal = anchors.square[e.roots[0]].mean() / anchors.curvature[e.roots[0]].mean()
            usual = constants.CLASS_DISPERSION if e.link.classifies else constants.NOISE_TO_SIGNAL * signal
            trust = len(counts.forget) / (len(counts.forget) + _OWN_ROWS)
            dispersion = dispersion**trust * usual ** (1 - trust)
        return cls(counts, booster, loss, forget, anchors, newton, row_curvature, dispersion + 1e-30)

    @property
    def late_signal(self) -> float:
        """The share of what the late rounds fit that is still signal."""
        return min(constants.SIGNAL_AGE / (self.newton.rate * len(self.booster.rounds)), _MOST_SIGNAL)

    @property
    def rates(self) -> Floats:
        """(nodes, 1) the learning rate of each node's tree."""
        e = self.counts.ensemble
        return np.where(e.starts_unshrunk & (e.tree == 0), 1.0, self.newton.rate)[:, None]

    def with_damping(self, n_trained: float) -> "Training":
        """Read the rate from the large leaves, and the damping from how far the small ones fall short."""
        counts, booster, later = self.counts, self.booster, slice(self.booster.n_first_nodes, None)
        step = (booster.steps * counts.ensemble.is_leaf[:, None])[later]
        gradient = (self.forget.gradient + counts.labelled * self.anchors.gradient)[later]
        answer = step * (self.forget.curvature + counts.labelled * self.anchors.curvature)[later]
        n_rows = len(counts.forget) + counts.labelled * len(counts.anchors)
        if self.newton.is_exact or n_rows < FEWEST_ROWS or (answer * gradient).sum() <= 0:
            return self
        rate = float((answer**2).sum() / (answer * gradient).sum())
        if rate < self.newton.rate / _RATES_AGREE:  # Rows of one class do not cancel in large leaves.
            return self
        damping = float((step * (rate * gradient - answer)).sum() / (step**2).sum() * n_trained / n_rows)
        return replace(self, newton=replace(self.newton, rate=rate, damping=max(damping, 0.0)))

    def unseen_curvature(self, n_trained: float) -> Floats:
        """Return the (nodes, width) curvature of the retained rows that were not replayed."""
        replayed = self.counts.anchor_count * bool(self.counts.retain)
        n_unseen = np.maximum(self.counts.remaining(n_trained) - replayed, 0)
        e, guess = self.counts.ensemble, np.asarray(n_unseen[:, None] * self.row_curvature)
        if e.weight is None or e.count is not None or self.loss.searches_line:
            return guess
        # XGBoost's Hessians say where that curvature lies, in units of their own.
        seen = self.forget.curvature + self.anchors.curvature * bool(self.counts.retain)
        roots = e.roots[e.tree]
        whole = (guess + seen)[roots] * (e.weight / np.maximum(e.weight[roots], 1e-300))[:, None]
        return np.asarray(np.maximum(whole - seen, 0) * (guess[roots] > 0))

    def score_splits(self, unseen: Floats) -> tuple[Contrasts, Floats, Floats]:
        """Return the contrasts, their (nodes, width) squared z-scores, and those over what chance gives."""
        e, newton = self.counts.ensemble, self.newton
        mass = self.forget.curvature + self.anchors.curvature * bool(self.counts.retain) + unseen
        splits = Contrasts.of(e, self.booster.steps, mass + newton.damping + 1e-6 * newton.unit)
        z2 = (splits.step / self.rates) ** 2 / (splits.leverage * self.dispersion[e.parent])
        n_candidates = sum(map(len, e.distinct_cuts.values()))
        chance = (n_candidates + _FEW_CANDIDATES) ** constants.CANDIDATE_POWER
        if is_symmetric(e):
            return splits, z2, level_strength(e, splits.mass, newton.damping, z2, chance)
        # Each category in a set brings its own noise.
        strength = z2 / np.maximum(np.diff(e.category_offsets) - 3, 1)[e.parent, None] / chance
        return splits, z2, strength


def _replay_forget(counts: NodeCounts, booster: Booster, loss: Loss) -> tuple[Sums, Newton | None]:
    """Replay the forget rows. If the anchors leave rows out, also read the first rounds from them all."""
    forget, retain = booster.replay(counts.forget, loss), counts.retain
    if not (retain and counts.labelled and len(counts.anchors) < len(retain)):
        return forget, None
    trees = slice(booster.rounds[:_OPENING_ROUNDS][-1][0].stop)
    if trees.stop * len(retain) > counts.anchors.leaves.size:
        return forget, None
    everyone = counts.weighted(group_of(counts.ensemble.only(trees), retain))
    return forget, _fit_newton(booster, counts, forget, booster.replay(everyone, loss))


def _fit_newton(booster: Booster, counts: NodeCounts, forget: Sums, anchors: Sums) -> Newton:
    e, labelled, (n_rounds, n_anchors, _) = booster.ensemble, counts.labelled, anchors.residuals.shape
    n_trees = booster.rounds[n_rounds - 1][0].stop
    gradient = forget.gradient + labelled * anchors.gradient
    curvature = forget.curvature + labelled * anchors.curvature
    n_rows = len(counts.forget) + labelled * n_anchors
    unit = max(float(curvature[e.roots[:n_trees]].mean() / n_rows), 1e-12)
    used = e.is_leaf & (e.tree < n_trees)
    if len(booster.rounds) > 1:
        used[: booster.n_first_nodes] = False  # The starting score is only approximate.
    step, g, h = booster.steps[used], gradient[used], curvature[used]
    rate = _rate(step, g, h)
    if not labelled:
        # The finished model's own predictions serve as labels for its first trees, and for those only.
        early = used & (e.tree < 3 * booster.rounds[0][0].stop)
        guess = constants.RATE_FROM_ANCHORS * _rate(
            booster.steps[early], anchors.gradient[early], anchors.curvature[early]
        )
        trust = n_rows / (n_rows + 5 * _PRIOR_ROWS)
        return Newton(rate**trust * guess ** (1 - trust), 0.0, 1.0, unit)
    scale = 1 / np.sqrt(h + unit)
    terms, wanted = np.stack([(scale * h * step).ravel(), (scale * step).ravel()]), (scale * g).ravel()
    slopes = np.linalg.lstsq(np.einsum("in,jn->ij", terms, terms), np.einsum("in,n->i", terms, wanted))[0]
    scatter = (scale**2 * (forget.square + anchors.square)[used]).sum()
    misfit = float(((np.einsum("i,in->n", slopes, terms) - wanted) ** 2).sum() / max(scatter, 1e-30))
    if misfit < _CLOSE and slopes[0] > 0:
        return Newton(1 / slopes[0], max(slopes[1] / slopes[0], 0.0), misfit, unit)
    return Newton(rate, 0.0, misfit, unit)


def _rate(step: Floats, gradient: Floats, curvature: Floats) -> float:
    """Return the learning rate at which these steps answer these gradients on the whole."""
    return float(np.clip((curvature * step**2).sum() / max((step * gradient).sum(), 1e-30), 1e-3, 1.5))


def _as_stated(newton: Newton, counts: NodeCounts, loss: Loss) -> Newton:
    """Put a stated learning rate in place of the guess, allowing for the trainer's own damping."""
    stated, sampling = counts.options.shrinkage, counts.options.row_sampling
    if sampling and sampling < 1 and newton.misfit < _CLOSE * (1 - sampling):
        raise BadData("--row-sampling is below 1, but the rows show that every tree was fitted to them all.")
    if stated is None:
        return newton
    rate = float(np.clip(newton.rate, stated / loss.most_damping, stated))
    n_rows = len(counts.forget) + counts.labelled * len(counts.anchors)
    # Unless the rows reproduce the leaves, row sampling and our own curvature may each be a factor off.
    tolerance = 1.1 if newton.misfit < _CLOSE else 2.5 + 30 / np.sqrt(n_rows)
    if max(rate / newton.rate, newton.rate / rate) > tolerance:
        raise BadData(f"--shrinkage says {stated:g}, but the rows show about {newton.rate:.2g}.")
    return replace(newton, rate=rate)
