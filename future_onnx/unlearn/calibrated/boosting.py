"""What a booster owes to the forget rows. Its leaves are Newton steps on the residuals before them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from converters.ensemble import Ensemble, Floats, Indices
from converters.kernels import kernel
from converters.routing import sum_leaves, sum_rows
from future_onnx.unlearn.calibrated.census import Census, Group, encode
from future_onnx.unlearn.calibrated.contrasts import Contrasts
from future_onnx.unlearn.calibrated.estimate import Estimate
from future_onnx.unlearn.calibrated.recipe import is_symmetric
from future_onnx.unlearn.calibrated.replay import Booster, Newton, Sums, fit_newton
from future_onnx.unlearn.calibrated.steps import refit_steps
from future_onnx.unlearn.calibrated.sweeps import shrunk_mean, sum_down, sum_up

_GAIN = 1.82  # residuals that earlier trees have fitted vary less than their size suggests
# With no retained rows, small leaves look larger than they are: the more so the fewer the forget rows.
_BLIND_GAIN = (200, 500), (1.6, 1.2)
_EXACT = 1e-3  # a misfit that only rounding explains
_STIFFNESS, _URGENCY = 0.3, 30.0


def read_booster(census: Census, weights: Floats | None, side_by_side: bool) -> Estimate:
    history = _History.of(census, Booster(census, None, side_by_side))
    if weights is not None and history.newton.misfit > _EXACT:
        # A booster stopped early is unbalanced too, so labelled rows must bear the weights out.
        weighted = _History.of(census, Booster(census, weights, side_by_side))
        if weighted.newton.misfit < 1.2 * history.newton.misfit:
            history = weighted
    chance_z2 = _chance_z2(census.ensemble)
    complete = census.is_complete(history.newton.misfit < _EXACT or _base_is_their_mean(census))
    n_trained = census.n_given if complete else history.guess_n_trained(chance_z2)
    unseen = history.unseen_curvature(n_trained)
    splits, z2 = history.score_splits(unseen)
    noise_share = 1 / np.sqrt(1 + (z2 / (4.4 + 0.45 * chance_z2)) ** 2)
    influence = history.influence(splits, _GAIN * z2 * noise_share, n_trained)
    if complete:  # What the given rows cannot explain came from sampling rows, and owes nothing to any one.
        influence /= 1 + min(history.newton.misfit, 0.3) / 2
    elif not census.sees_retained:
        influence *= np.interp(len(census.forget), *_BLIND_GAIN)
    refitted = census.ensemble
    if census.sees_retained:
        refitted = refit_steps(
            census, history.booster, history.newton, history.forget, history.anchors, unseen, n_trained
        )
    noise = (
        sum_down(census.ensemble, noise_share * splits.step) * splits.mass * census.ensemble.is_leaf[:, None]
    )
    # A booster's leaves are large, so an edit reaches many neighbours that a few real anchors do not cover.
    n_crosses = (
        0
        if len(census.anchors) > n_trained / 4 and census.retain
        else min(16_000, 5_000_000 // census.ensemble.n_trees)
    )
    urgency = _URGENCY * (3 if n_crosses else 1)
    return Estimate(
        complete,
        n_trained,
        refitted,
        influence,
        splits.mass,
        census.remaining(n_trained),
        noise,
        _STIFFNESS,
        urgency,
        np.zeros(census.held.scores.shape),
        n_crosses,
    )


@dataclass(frozen=True)
class _History:
    """A booster's training, as far as the given rows reveal it."""

    census: Census
    booster: Booster
    forget: Sums
    anchors: Sums
    newton: Newton
    row_curvature: Floats  # (nodes, width) of a typical row there
    dispersion: Floats  # (nodes, width) squared residuals over curvature

    @classmethod
    def of(cls, census: Census, booster: Booster) -> "_History":
        e = census.ensemble
        forget, anchors = booster.replay(census.forget), booster.replay(census.anchors)
        newton = fit_newton(booster, census, forget, anchors)
        # Made-up rows were never fitted, so they are far less confident than training rows.
        worth = 1.0 if census.retain else 0.3 / len(census.anchors)
        curvature = forget.curvature + worth * anchors.curvature
        row_curvature = shrunk_mean(e, curvature, census.forget_count + worth * census.anchor_count, 1.0)
        if census.labelled:
            dispersion = shrunk_mean(e, forget.square + anchors.square, curvature, 10 * newton.unit)
        else:
            usual = 0.6 if e.link.classifies else census.anchors.labels.var() / 8 / newton.unit
            trust = len(census.forget) / (len(census.forget) + 4)
            dispersion = shrunk_mean(
                e, forget.square, forget.curvature, 10 * newton.unit
            ) ** trust * usual ** (1 - trust)
        return cls(census, booster, forget, anchors, newton, row_curvature, dispersion + 1e-30)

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

    def guess_n_trained(self, chance_z2: float) -> float:
        census, e = self.census, self.census.ensemble
        if e.count is not None:
            return max(float(np.median(e.count[e.roots])), census.n_known)
        if e.weight is not None:  # XGBoost's Hessians, against those of a typical row in the same tree
            return max(float(np.median(e.weight[e.roots] / self.row_curvature[e.roots, 0])), census.n_known)
        if self.newton.misfit < 0.3:
            return max((len(census.forget) + len(census.anchors)) / (1 - self.newton.misfit), census.n_known)
        # A booster that stopped within a few time constants was still fitting signal in its last trees.
        typical = chance_z2 * (1 + 12 * np.exp(-self.newton.rate * e.n_voters / 1.5))
        quantile = 0.9 if is_symmetric(e) else 0.5
        late = (e.tree >= e.n_trees // 2) & (e.depth > 0)
        guess = 20.0 * max(census.n_known, 500)
        for _ in range(2 * late.any()):
            z2 = self.score_splits(self.unseen_curvature(guess))[1][late]
            guess = float(np.clip(guess * typical / (np.quantile(z2, quantile) + 1e-9), census.n_known, 1e9))
        return guess

    def influence(self, splits: Contrasts, search: Floats, n_trained: float) -> Floats:
        """Return each forget row's (rows, outputs) influence on itself, given each split's `search` factor."""
        e, forget, rate = self.census.ensemble, self.census.forget, self.newton.rate
        pull = rate * sum_down(e, search * splits.leverage)
        own = np.zeros(forget.scores.shape)
        for residual, (trees, members) in zip(self.forget.residuals, self.booster.rounds, strict=True):
            own += residual * sum_leaves(members, forget.leaves[trees], pull)
        if len(self.booster.rounds) == 1:
            return 0.65 * own  # Most of the gain comes from earlier trees, and there are none.
        return own * self._share_that_lasts(splits, search, own, n_trained)

    def _share_that_lasts(self, splits: Contrasts, search: Floats, own: Floats, n_trained: float) -> float:
        """A row also moves its neighbours, and later trees pull them back. Return the share that survives.

        The rows' residuals get random signs, so that what they do to each other averages out.
        """
        census, e, rate = self.census, self.census.ensemble, self.newton.rate
        probes, neighbours, curvatures = census.forget, census.anchors, self.anchors.curvatures
        if not census.retain:
            n_probes = (len(probes) + 3) // 4
            probes, neighbours, curvatures = (
                probes[:n_probes],
                probes[n_probes:],
                self.forget.curvatures[:, n_probes:],
            )
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(probes), 1))
        kicks = np.zeros(e.value.shape)
        for residual, (trees, members) in zip(self.forget.residuals, self.booster.rounds, strict=True):
            sum_rows(members, probes.leaves[trees], signs * residual[: len(probes)], kicks)
        kicks = sum_up(e, kicks) / splits.mass
        field = rate * sum_down(e, search * (kicks - kicks[e.parent]))
        # Each row counts by the change in its prediction, along its own influence.
        own = own[: len(probes)]
        gauge = signs * np.sign(own) * e.link.slope(e.link.apply(probes.scores - own / 2))
        before = (gauge * sum_leaves(e, probes.leaves, field)).sum()
        echo = np.minimum(rate * search, 1)
        echo[e.roots] = rate
        _pull_back(
            e.offsets, e.parent, e.first_output, self.booster.round_of, neighbours.leaves,
            np.ascontiguousarray(curvatures), echo, self.newton.unit, field, np.zeros(neighbours.scores.shape),
            *np.zeros((3, *field.shape)),
        )  # fmt: skip
        after = (gauge * sum_leaves(e, probes.leaves, field)).sum()
        # A sample has few of a row's closest neighbours, so it shows too little of the pull.
        coverage = max(0.72, min(1.0, len(neighbours) / max(n_trained - len(census.forget), 1)) ** 0.08)
        return coverage * (float(np.clip(after / before, 0.3, 1)) if before > 0 else 1.0)


def _chance_z2(e: Ensemble) -> float:
    """Return the squared z-score of a typical split on pure noise, which grows with the candidates searched."""
    n_candidates = sum(len(np.unique(e.threshold[nodes])) for nodes in e.thresholds_by_feature.values())
    return float(np.clip(1.1 * np.log(n_candidates + 1) - 4.1, 2.3, 5.5))


def _base_is_their_mean(census: Census) -> bool:
    """Whether the base value is the given labels' mean to the last digit, which a subset's would not be."""
    e, retain = census.ensemble, census.retain
    if retain is None or retain.labels is None or not e.base.any():
        return False
    mean = (encode(e, retain.labels).sum(axis=0) + census.forget.labels.sum(axis=0)) / census.n_given
    return np.allclose(e.link.apply(e.base[None])[0], mean, rtol=1e-6, atol=0)


@kernel
def _pull_back(
    offsets: Indices, parent: Indices, first_output: Indices, round_of: NDArray[np.intp], leaves: Indices,
    curvatures: NDArray[np.float32], echo: Floats, prior: float, field: Floats, moved: Floats,
    mean: Floats, weight: Floats, reply: Floats,
) -> None:  # fmt: skip
    """Subtract from each tree's `field` its reply to how far the earlier ones have moved the rows."""
    for tree in range(len(leaves)):
        root, end, at = offsets[tree], offsets[tree + 1], leaves[tree]
        for k in range(field.shape[1]):
            output = first_output[tree] + k
            for row in range(len(at)):
                curvature = curvatures[round_of[tree], row, output]
                mean[at[row], k] += curvature * moved[row, output]
                weight[at[row], k] += curvature
            for node in range(end - 1, root, -1):
                mean[parent[node], k] += mean[node, k]
                weight[parent[node], k] += weight[node, k]
            for node in range(root, end):
                above = mean[parent[node], k] if node > root else 0.0
                mean[node, k] = (mean[node, k] + prior * above) / (weight[node, k] + prior)
                reply[node, k] = reply[parent[node], k] + echo[node, k] * (mean[node, k] - above)
                field[node, k] -= reply[node, k]
            for row in range(len(at)):
                moved[row, output] += field[at[row], k]
