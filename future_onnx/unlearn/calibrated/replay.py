"""Replays a booster's rounds on some rows, to recover the residuals that each tree was fitted to."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from converters.ensemble import Ensemble, Floats
from converters.routing import sum_leaves, sum_rows
from future_onnx.unlearn.calibrated.census import Census, Group
from future_onnx.unlearn.calibrated.recipe import row_weights
from future_onnx.unlearn.calibrated.sweeps import sum_up


@dataclass(frozen=True)
class Sums:
    """What a group of rows brought to each node."""

    gradient: Floats  # (nodes, width) of residuals
    curvature: Floats  # (nodes, width)
    square: Floats  # (nodes, width) of squared residuals
    residuals: NDArray[np.float32]  # (rounds, rows, outputs)
    curvatures: NDArray[np.float32]  # (rounds, rows, outputs)


class Booster:
    """An ensemble as a starting score and rounds of Newton steps. The trees of a round share their residuals."""

    def __init__(self, census: Census, weights: Floats | None, side_by_side: bool) -> None:
        e = self.ensemble = census.ensemble
        self.weights = weights
        starts = [0] if side_by_side else np.flatnonzero(np.diff(e.first_output, prepend=e.n_outputs) <= 0)
        self.rounds = [(trees := slice(a, b), e.only(trees)) for a, b in pairwise([*starts, e.n_trees])]
        self.round_of = np.repeat(np.arange(len(starts)), np.diff([*starts, e.n_trees]))
        # LightGBM keeps the starting score in the first round's leaves, so their mean is moved out of them.
        self.steps, self.start = e.value.copy(), e.base.copy()
        self.n_first_nodes = int(e.offsets[self.rounds[0][0].stop])
        if not e.base.any():
            passing = census.anchor_count + census.forget_count
            for tree in range(self.rounds[0][0].stop):
                nodes = slice(*e.offsets[tree : tree + 2])
                mean = passing[nodes] @ e.value[nodes] / passing[e.roots[tree]]
                self.steps[nodes] -= e.is_leaf[nodes, None] * mean
                self.start[e.first_output[tree] :][: len(mean)] += mean

    def derivatives(self, labels: Floats, scores: Floats) -> tuple[Floats, Floats]:
        """Return each row's (rows, outputs) residual and curvature."""
        link = self.ensemble.link
        # Single precision is what the trainers use, and its exponential is several times as fast.
        means = link.apply(scores.astype(np.float32)).astype(float) if link.classifies else link.apply(scores)
        if self.weights is None:
            return labels - means, link.slope(means)
        weight = row_weights(labels, self.weights)
        return weight * (labels - means), weight * link.slope(means)

    def replay(self, group: Group) -> Sums:
        e = self.ensemble
        gradient, curvature, square = np.zeros((3, *e.value.shape))
        residuals, curvatures = np.empty((2, len(self.rounds), *group.scores.shape), np.float32)
        scores = np.tile(self.start, (len(group), 1))
        for i, (trees, members) in enumerate(self.rounds):
            leaves = group.leaves[trees]
            residuals[i], curvatures[i] = residual, slope = self.derivatives(group.labels, scores)
            for sums, amounts in (gradient, residual), (curvature, slope), (square, residual * residual):
                sum_rows(members, leaves, amounts, sums)
            sum_leaves(members, leaves, self.steps, scores)
        return Sums(sum_up(e, gradient), sum_up(e, curvature), sum_up(e, square), residuals, curvatures)


@dataclass(frozen=True)
class Newton:
    """Each leaf is about rate * gradient / (curvature + damping)."""

    rate: float
    damping: float
    misfit: float  # 0 if the given rows reproduce the leaves; otherwise about the share of rows not given
    unit: float  # the curvature of a typical row


def fit_newton(booster: Booster, census: Census, forget: Sums, anchors: Sums) -> Newton:
    e, labelled = booster.ensemble, census.labelled
    gradient = forget.gradient + labelled * anchors.gradient
    curvature = forget.curvature + labelled * anchors.curvature
    n_rows = len(census.forget) + labelled * len(census.anchors)
    unit = max(float(curvature[e.roots].mean() / n_rows), 1e-12)
    used = e.is_leaf.copy()
    if len(booster.rounds) > 1:
        used[: booster.n_first_nodes] = False  # The starting score is only approximate.
    step, g, h, tree = booster.steps[used], gradient[used], curvature[used], e.tree[used]
    # Early trees speak loudest, which few rows need. With many rows, every tree gets a say.
    energy = np.bincount(tree, (h * step**2).sum(axis=1), e.n_trees)
    say = 1 / (energy + np.median(energy) * (1 + 2000 / n_rows) + 1e-30)[tree, None]
    rate = _rate(say * step, step, g, h)
    if not labelled:
        # The finished model's own predictions serve as labels for its first trees, and for those only.
        early = used & (e.tree < 3 * booster.rounds[0][0].stop)
        step = booster.steps[early]
        trust = n_rows / (n_rows + 50)
        guess = _rate(step, step, anchors.gradient[early], anchors.curvature[early])
        if e.link.classifies:  # That guess runs high, and the purest leaf of the first round gives a floor.
            mean = e.link.apply(booster.start[None])[0]
            first = booster.steps[: booster.n_first_nodes]
            floor = max(first.max() * mean.min(), -first.min() * (1 - mean.max()))
            guess = float(np.sqrt(guess * np.clip(floor, guess / 4, guess)))
        return Newton(rate**trust * guess ** (1 - trust), 0.0, 1.0, unit)
    scale = 1 / np.sqrt(h + unit)
    terms, wanted = np.stack([(scale * h * step).ravel(), (scale * step).ravel()]), (scale * g).ravel()
    slopes = np.linalg.lstsq(np.einsum("in,jn->ij", terms, terms), np.einsum("in,n->i", terms, wanted))[0]
    scatter = (scale**2 * (forget.square + anchors.square)[used]).sum()
    misfit = float(((np.einsum("i,in->n", slopes, terms) - wanted) ** 2).sum() / max(scatter, 1e-30))
    if misfit < 0.1 and slopes[0] > 0:
        return Newton(1 / slopes[0], max(slopes[1] / slopes[0], 0.0), misfit, unit)
    return Newton(rate, 0.0, misfit, unit)


def _rate(weight: Floats, step: Floats, gradient: Floats, curvature: Floats) -> float:
    """Return the learning rate at which these steps answer these gradients on the whole."""
    return float(
        np.clip((weight * curvature * step).sum() / max((weight * gradient).sum(), 1e-30), 1e-3, 1.5)
    )
