"""A booster's training, as far as the given rows reveal it: learning rate, damping and noise level."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from converters.ensemble import Floats
from converters.kernels import in_background
from future_onnx.unlearn.influence.booster.replay import Booster, Sums
from future_onnx.unlearn.influence.census import Census, group_of
from future_onnx.unlearn.influence.contrasts import Contrasts
from future_onnx.unlearn.influence.recipe import is_symmetric
from future_onnx.unlearn.sweeps import shrunk_mean

_OPENING_ROUNDS = 20
_ENOUGH_SPLITS = 30  # in a tree, past which it learns no faster


@dataclass(frozen=True)
class Newton:
    """Each leaf is about rate * gradient / (curvature + damping)."""

    rate: float
    damping: float
    misfit: float  # 0 if the given rows reproduce the leaves; otherwise about the share of rows not given
    unit: float  # the curvature of a typical row
    has_newer_rows: bool = False  # among the anchors


@dataclass(frozen=True)
class Training:
    census: Census
    booster: Booster
    forget: Sums
    anchors: Sums
    newton: Newton
    row_curvature: Floats  # (nodes, width) of a typical row there
    dispersion: Floats  # (nodes, width) squared residuals over curvature

    @classmethod
    def of(cls, census: Census, booster: Booster) -> "Training":
        e = census.ensemble
        await_rest = in_background(lambda: _replay_forget(census, booster))
        anchors, (forget, opening) = booster.replay(census.anchors), await_rest()
        newton = _fit_newton(booster, census, forget, anchors)
        if opening:
            newton = replace(opening, unit=newton.unit, has_newer_rows=newton.has_newer_rows)
        # Made-up rows were never fitted, so they are far less confident than training rows.
        worth = 1.0 if census.retain else 0.3 / len(census.anchors)
        curvature = forget.curvature + worth * anchors.curvature
        row_curvature = shrunk_mean(e, curvature, census.forget_count + worth * census.anchor_count, 1.0)
        if census.labelled and not (newton.has_newer_rows and len(census.forget) >= 30):
            dispersion = shrunk_mean(e, forget.square + anchors.square, curvature, 10 * newton.unit)
        else:
            usual = 0.6 if e.link.classifies else census.anchors.labels.var() / 8 / newton.unit
            trust = len(census.forget) / (len(census.forget) + 4)
            dispersion = shrunk_mean(
                e, forget.square, forget.curvature, 10 * newton.unit
            ) ** trust * usual ** (1 - trust)
        return cls(census, booster, forget, anchors, newton, row_curvature, dispersion + 1e-30)

    @cached_property
    def pace(self) -> float:
        """How much a round ages the booster: the learning rate, or less if its trees choose few splits."""
        e = self.census.ensemble
        n_chosen = len(e.levels) if is_symmetric(e) else e.n_nodes / e.n_trees / 2
        return self.newton.rate * min(1.0, max(n_chosen, 1) / _ENOUGH_SPLITS)

    def unseen_curvature(self, n_trained: float) -> Floats:
        """Return the (nodes, width) curvature of the retained rows that were not replayed."""
        replayed = self.census.anchor_count * bool(self.census.retain)
        unseen: Floats = (
            np.maximum(self.census.remaining(n_trained) - replayed, 0)[:, None] * self.row_curvature
        )
        return unseen

    def score_splits(self, unseen: Floats) -> tuple[Contrasts, Floats]:
        """Return the contrasts and their (nodes, width) squared z-scores."""
        e, newton = self.census.ensemble, self.newton
        mass = self.forget.curvature + self.anchors.curvature * bool(self.census.retain) + unseen
        splits = Contrasts.of(e, self.booster.steps, mass + newton.damping + 1e-6 * newton.unit)
        return splits, (splits.step / newton.rate) ** 2 / (splits.leverage * self.dispersion[e.parent])


def _replay_forget(census: Census, booster: Booster) -> tuple[Sums, Newton | None]:
    """Replay the forget rows. If the anchors leave rows out, also read the first rounds from them all."""
    forget, retain = booster.replay(census.forget), census.retain
    if not (retain and census.labelled and len(census.anchors) < len(retain)):
        return forget, None
    trees = slice(booster.rounds[:_OPENING_ROUNDS][-1][0].stop)
    if trees.stop * len(retain) > census.anchors.leaves.size:
        return forget, None
    everyone = group_of(census.ensemble.only(trees), retain.features, retain.labels)
    return forget, _fit_newton(booster, census, forget, booster.replay(everyone))


def _fit_newton(booster: Booster, census: Census, forget: Sums, anchors: Sums) -> Newton:
    e, labelled, (n_rounds, n_anchors, _) = booster.ensemble, census.labelled, anchors.residuals.shape
    n_trees = booster.rounds[n_rounds - 1][0].stop
    gradient = forget.gradient + labelled * anchors.gradient
    curvature = forget.curvature + labelled * anchors.curvature
    n_rows = len(census.forget) + labelled * n_anchors
    unit = max(float(curvature[e.roots[:n_trees]].mean() / n_rows), 1e-12)
    used = e.is_leaf & (e.tree < n_trees)
    if len(booster.rounds) > 1:
        used[: booster.n_first_nodes] = False  # The starting score is only approximate.
    step, g, h, tree = booster.steps[used], gradient[used], curvature[used], e.tree[used]
    # Early trees speak loudest, which few rows need. With many rows, every tree gets a say.
    energy = np.bincount(tree, (h * step**2).sum(axis=1), n_trees)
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
    # Rows newer than the model follow its first trees but not its last, which makes those seem too bold.
    early_rate = _rate(step, step, g, h)
    has_newer_rows, rate = rate > 1.08 * early_rate, min(rate, early_rate)
    scale = 1 / np.sqrt(h + unit)
    terms, wanted = np.stack([(scale * h * step).ravel(), (scale * step).ravel()]), (scale * g).ravel()
    slopes = np.linalg.lstsq(np.einsum("in,jn->ij", terms, terms), np.einsum("in,n->i", terms, wanted))[0]
    scatter = (scale**2 * (forget.square + anchors.square)[used]).sum()
    misfit = float(((np.einsum("i,in->n", slopes, terms) - wanted) ** 2).sum() / max(scatter, 1e-30))
    if misfit < 0.1 and slopes[0] > 0:
        return Newton(1 / slopes[0], max(slopes[1] / slopes[0], 0.0), misfit, unit)
    return Newton(rate, 0.0, misfit, unit, has_newer_rows)


def _rate(weight: Floats, step: Floats, gradient: Floats, curvature: Floats) -> float:
    """Return the learning rate at which these steps answer these gradients on the whole."""
    return float(
        np.clip((weight * curvature * step).sum() / max((weight * gradient).sum(), 1e-30), 1e-3, 1.5)
    )
