"""From a booster's node counts to its `Estimate`."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from converters.ensemble import Flags, Floats, Link
from converters.kernels import in_background
from converters.routing import sum_leaves
from future_onnx.unlearn import constants
from future_onnx.unlearn.counts import Group, NodeCounts, encode
from future_onnx.unlearn.influence.booster.refit import refit_steps
from future_onnx.unlearn.influence.booster.replay import Booster
from future_onnx.unlearn.influence.booster.training import Training
from future_onnx.unlearn.influence.estimate import BoosterEstimate, within_range
from future_onnx.unlearn.influence.scale import Split, measure_scale
from future_onnx.unlearn.losses import Loss
from future_onnx.unlearn.options import Recipe
from future_onnx.unlearn.recipe.shape import is_symmetric
from future_onnx.unlearn.recipe.weights import balancing, choose_class_weights
from future_onnx.unlearn.sweeps import sum_down

_EXACT = 1e-3  # a misfit that only rounding explains
_ROUGH = 0.3  # one that still tells the share of the rows not given
_EVEN = 0.04  # between the probabilities that a booster starts from
_MOST_SIGNAL = 0.6
_SATURATED = 0.1
_MEASURED_ROWS = 3000


def read_booster(counts: NodeCounts, booster: Booster, loss: Loss) -> BoosterEstimate:
    training = _with_best_weights(counts, booster, loss)
    e, counts, newton = booster.ensemble, training.counts, training.newton
    complete = counts.is_complete(newton.misfit < _EXACT or _base_is_their_mean(counts))
    n_counted = counts.counted(complete, _count_trained(training))
    n_trained = n_counted or _guess_trained(training)
    unseen = training.unseen_curvature(n_trained)
    await_refit = in_background(
        lambda: refit_steps(training, unseen, n_trained) if counts.sees_retained else e
    )

    splits, z2, strength = training.score_splits(unseen)
    # Like rows own the nodes where they matter, unless other rows are seen there.
    crowding = counts.crowding(counts.remaining(n_trained) * counts.sees_retained)
    noise_share = 1 / (1 + (strength / crowding / constants.BOOSTER_NOISE_STRENGTH) ** 2)
    gain = constants.SYMMETRIC_GAIN if is_symmetric(e) else constants.BOOSTER_GAIN
    sampling = counts.options.row_sampling or (
        1 / (1 + min(newton.misfit, 1))
        if complete and not loss.searches_line and not is_symmetric(e)
        else 1.0
    )
    gain *= sampling
    pull = gain * newton.rate * z2 / crowding * noise_share * splits.leverage
    # A file's counts are of the rows that each tree drew, and differ from tree to tree if that is not all.
    is_whole = e.weight is None if e.count is None else not np.ptp(e.count[e.roots])
    is_sure = n_counted and (
        complete or is_whole or counts.options.trained_rows or counts.options.row_sampling
    )
    doubt = constants.COUNTED_DOUBT if is_sure else constants.GUESSED_DOUBT
    influence = within_range(counts, _measured_influence(training, splits.step, pull, noise_share, doubt))

    count, refitted = counts.remaining(n_trained, at_most=True), await_refit()
    is_fixed = _is_saturated(training) & (counts.forget_count < count / 4)[:, None]
    refitted = replace(refitted, value=np.where(is_fixed, e.value, refitted.value))
    recipe = Recipe("booster", str(loss), round(n_trained), float(f"{newton.rate:.2g}"))
    noise = sum_down(e, noise_share * splits.step) * e.is_leaf[:, None]
    return BoosterEstimate(
        counts, recipe, complete, n_trained, influence, count, refitted, splits.mass, noise, is_fixed
    )


def _with_best_weights(counts: NodeCounts, booster: Booster, loss: Loss) -> Training:
    weights, is_even = choose_class_weights(counts), np.ptp(loss.link.predict(booster.start[None])) < _EVEN
    if (
        weights is None
        and is_even
        and loss.link is Link.LOGISTIC
        and not counts.labelled
        and len(counts.forget) > 2
    ):
        # Classes are seldom even by nature. Were weights overlooked, each request would tilt the model one way.
        forget = counts.with_weights(balancing(counts)).forget
        return Training.of(replace(counts.with_weights(None), forget=forget), booster, loss)
    weighted = Training.of(counts.with_weights(weights), booster, loss)
    if weights is None or not counts.labelled or weighted.newton.misfit < _EXACT:
        return weighted
    # A booster stopped early is unbalanced too, so labelled rows must bear the weights out.
    plain = Training.of(counts.with_weights(None), booster, loss)
    is_borne_out = weighted.newton.misfit < 1.2 * plain.newton.misfit
    return weighted if is_borne_out or counts.options.class_weights else plain


def _measured_influence(
    training: Training, step: Floats, pull: Floats, noise_share: Floats, doubt: float
) -> Floats:
    """Return the forget rows' influence, from each split's (nodes, width) `pull` on a unit of residual."""
    counts, booster, e = training.counts, training.booster, training.counts.ensemble

    def parted(share: Floats) -> tuple[Split, Split | None, Split | None]:
        noise, whole, noisy = (sum_down(e, part) for part in (share * step, pull.copy(), share * pull))

        def split(group: Group, residuals: Iterable[Floats] = (), n_alike: Floats | float = 1.0) -> Split:
            own = np.zeros((2, *group.scores.shape))
            for residual, (trees, members) in zip(residuals, booster.rounds, strict=False):
                for total, part in zip(own, (whole, noisy), strict=True):
                    total += residual[: len(group)] * sum_leaves(members, group.leaves[trees], part)
            return Split(group, sum_leaves(e, group.leaves, noise), *(n_alike * own))

        retained = (
            split(counts.anchors[:_MEASURED_ROWS], training.anchors.residuals) if counts.labelled else None
        )
        unseen = split(counts.unseen) if counts.unseen else None
        return split(counts.forget, training.forget.residuals, counts.n_alike), retained, unseen

    # The weak splits of the first third of the rounds may well be signal.
    forget, retained, _ = parted(noise_share * (3 * booster.round_of >= len(booster.rounds))[e.tree, None])
    factor = 1.0
    if not is_symmetric(e):  # There, weak splits ride on their level's signal.
        signal = min(constants.SIGNAL_AGE / (training.newton.rate * len(booster.rounds)), _MOST_SIGNAL)
        factor = measure_scale(counts, forget, retained, signal, doubt)
    if counts.unseen:
        forget, retained, unseen = parted(noise_share**constants.HOLDOUT_NOISE_POWER)
        assert unseen is not None
        rows = forget.times(factor), retained and retained.times(factor)
        factor *= measure_scale(counts, *rows, unseen, constants.HOLDOUT_PRIOR_DOUBT)
    return factor * forget.influence


def _is_saturated(training: Training) -> Flags:
    """Return the (nodes, width) leaves that hold sure rows of one class.

    Their Newton step is the learning rate whichever rows they are, so they pile up there and a change shows.
    """
    size = np.abs(training.booster.steps) / training.newton.rate
    return (np.abs(size - 1) < _SATURATED) & (training.counts.ensemble.link is Link.LOGISTIC)


def _base_is_their_mean(counts: NodeCounts) -> bool:
    """Whether the base value is the given labels' mean to the last digit, which a subset's would not be."""
    e, retain = counts.ensemble, counts.retain
    if retain is None or retain.labels is None or not e.base.any():
        return False
    mean = (encode(e, retain.labels).sum(axis=0) + counts.forget.labels.sum(axis=0)) / counts.n_given
    return np.allclose(e.link.apply(e.base[None])[0], mean, rtol=1e-6, atol=0)


def _count_trained(training: Training) -> float | None:
    """Return the number of training rows, if the file's statistics or a close fit of its leaves show it."""
    counts, e, misfit = training.counts, training.counts.ensemble, training.newton.misfit
    sampling = counts.options.row_sampling or 1.0
    if e.count is not None:
        return float(np.median(e.count[e.roots])) / sampling
    if e.weight is not None:  # XGBoost's Hessians, against that of a typical row in the same tree
        n_rows = np.median(e.weight[e.roots] / training.row_curvature[e.roots, 0])
        return float(n_rows / training.loss.most_damping / sampling)
    if training.loss.searches_line:  # Our own curvature accounts for about this much misfit.
        return counts.n_given if misfit < 2 * _ROUGH else None
    return counts.n_given / (1 - misfit) if misfit < _ROUGH and sampling == 1 else None


def _guess_trained(training: Training) -> float:
    """Late splits are about as strong as chance makes them, and a split's strength grows with the rows."""
    counts, e = training.counts, training.counts.ensemble
    # Past thirty time constants the residuals are spent, and splits grow weaker than chance.
    n_rounds = min(len(training.booster.rounds), 30 / training.newton.rate)
    age = training.booster.round_of[e.tree] / n_rounds
    late = (age >= 0.5) & (age < 1) & (e.depth > 0)
    typical = constants.SYMMETRIC_LATE_STRENGTH if is_symmetric(e) else constants.LATE_STRENGTH
    quantile = max(0.5, 1 - 16 * e.n_trees / e.n_nodes)  # The last splits of a large tree are forced.
    guess = 20.0 * max(counts.n_known, 500)
    for _ in range(2 if late.any() else 0):
        strength = training.score_splits(training.unseen_curvature(guess))[2][late]
        guess = float(
            np.clip(guess * typical / (np.quantile(strength, quantile) + 1e-9), counts.n_known, 1e9)
        )
    return guess
