"""From a census of a booster to its `Estimate`."""

from dataclasses import replace

import numpy as np

from converters.ensemble import Ensemble, Flags, Floats, Link
from converters.kernels import in_background
from converters.routing import sum_leaves
from future_onnx.unlearn.influence.booster.feedback import share_that_lasts
from future_onnx.unlearn.influence.booster.hindsight import hindsight_factor, phases
from future_onnx.unlearn.influence.booster.replay import Booster
from future_onnx.unlearn.influence.booster.steps import refit_steps
from future_onnx.unlearn.influence.booster.training import Training
from future_onnx.unlearn.influence.census import Census, encode
from future_onnx.unlearn.influence.estimate import BoosterEstimate
from future_onnx.unlearn.influence.recipe import is_leaf_wise, is_symmetric
from future_onnx.unlearn.sweeps import sum_down

# Residuals that earlier trees have fitted vary less than their size suggests, so the gain grows by the round.
_FIRST_GAIN, _GAIN, _WARM_UP = 1.1, 1.85, 6
_EXACT = 1e-3  # a misfit that only rounding explains
_SATURATED = 0.1
_SPENT_AGE = 30.0  # rounds times pace, past which residuals are spent and splits grow weaker than chance


def read_booster(census: Census, weights: Floats | None, side_by_side: bool) -> BoosterEstimate:
    e, training = census.ensemble, Training.of(census, Booster(census, None, side_by_side))
    if weights is not None and training.newton.misfit > _EXACT:
        # A booster stopped early is unbalanced too, so labelled rows must bear the weights out.
        weighted = Training.of(census, Booster(census, weights, side_by_side))
        if weighted.newton.misfit < 1.2 * training.newton.misfit:
            training = weighted
    misfit, chance_z2 = training.newton.misfit, _chance_z2(e)
    complete = census.is_complete(misfit < _EXACT or _base_is_their_mean(census))
    n_trained = census.n_given if complete else _guess_n_trained(training, chance_z2)

    unseen = training.unseen_curvature(n_trained)
    await_refit = in_background(
        lambda: refit_steps(training, unseen, n_trained) if census.sees_retained else e
    )
    splits, z2 = training.score_splits(unseen)
    noise_share = 1 / np.sqrt(1 + (z2 / _breadth(e) / (4.4 + 0.45 * chance_z2)) ** 2)
    gain = _GAIN - (_GAIN - _FIRST_GAIN) * np.exp(-training.booster.round_of / _WARM_UP)
    search = gain[e.tree, None] * z2 * noise_share
    pulls = _own_pulls(training, training.newton.rate * sum_down(e, search * splits.leverage))
    if len(training.booster.rounds) > 1:
        pulls *= share_that_lasts(training, splits, search, pulls.sum(axis=0), n_trained)
    if complete:
        pulls *= _exhaustion(e, z2, chance_z2) ** (0.6 if misfit < 0.1 else 0.25)
        # What all the rows cannot explain came from row sampling or earlier edits, and is no row's doing.
        pulls /= 1 + min(misfit, 0.15)
    else:
        pulls *= _guessing_gain(census)
    # Most of the doubt is about the number of training rows.
    doubt = 0.13 if complete else 0.2 if e.count is not None or e.weight is not None else 0.5
    influence = pulls.sum(axis=0) * hindsight_factor(training, pulls, doubt)
    if not (complete or e.link.classifies):
        influence *= (
            0.93  # A regressor pays for overshoot in everyone's error, so a rough estimate aims short.
        )

    noise = sum_down(e, noise_share * splits.step) * splits.mass * e.is_leaf[:, None]
    count = census.remaining(n_trained)
    refitted, is_fixed = await_refit(), _is_saturated(training) & (census.forget_count < count / 4)[:, None]
    refitted = replace(refitted, value=np.where(is_fixed, e.value, refitted.value))
    return BoosterEstimate(complete, n_trained, influence, count, refitted, splits.mass, noise, is_fixed)


def _is_saturated(training: Training) -> Flags:
    """Return the (nodes, width) leaves that hold sure rows of one class.

    Their Newton step is the learning rate whichever rows they are, so they pile up there and a change shows.
    """
    size = np.abs(training.booster.steps) / training.newton.rate
    return (np.abs(size - 1) < _SATURATED) & (training.census.ensemble.link is Link.LOGISTIC)


def _own_pulls(training: Training, pull: Floats) -> Floats:
    """Return (phases, forget rows, outputs) sums of residual times the (nodes, width) leaf's pull."""
    forget, rounds = training.census.forget, training.booster.rounds
    pulls = np.zeros((3, *forget.scores.shape))
    for phase, residual, (trees, members) in zip(
        phases(training), training.forget.residuals, rounds, strict=True
    ):
        pulls[phase] += residual * sum_leaves(members, forget.leaves[trees], pull)
    return pulls


def _chance_z2(e: Ensemble) -> float:
    """Return the squared z-score of a typical split on pure noise. It grows with the candidates searched."""
    n_candidates = sum(len(np.unique(e.threshold[nodes])) for nodes in e.thresholds_by_feature.values())
    return float(np.clip(1.1 * np.log(n_candidates + 1) - 4.1, 2.3, 5.5))


def _guessing_gain(census: Census) -> float:
    """Return the factor for an influence that rests on guessed leaf sizes."""
    # With no retained rows, small leaves look larger than they are: the more so the fewer the forget rows.
    gain = 1.0 if census.sees_retained else float(np.interp(len(census.forget), (200, 500), (1.65, 1.4)))
    return gain if census.sees_retained or census.ensemble.link.classifies else 0.84 * gain


def _exhaustion(e: Ensemble, z2: Floats, chance_z2: float) -> float:
    """Return how much weaker late splits are than chance. They were searched as hard, in spent residuals."""
    late = _late_nodes(e, e.n_trees)
    if is_symmetric(e) or not late.any():
        return 1.0
    return float(np.clip(0.88 * chance_z2 / (np.median((z2 / _breadth(e))[late]) + 1e-9), 1, 2.5))


def _breadth(e: Ensemble) -> Floats:
    """Return (nodes, 1) factors on chance: past a few, each category in a set brings its own noise."""
    n_categories = np.diff(e.category_offsets).astype(np.float64)
    breadth: Floats = np.maximum(0.8 * (n_categories - 3), 1.0)
    return breadth[e.parent, None]


def _late_nodes(e: Ensemble, n_trees: float) -> Flags:
    """Return the nodes below the roots in the second half of the first `n_trees`."""
    return (e.tree >= n_trees // 2) & (e.tree < n_trees) & (e.depth > 0)


def _base_is_their_mean(census: Census) -> bool:
    """Whether the base value is the given labels' mean to the last digit, which a subset's would not be."""
    e, retain = census.ensemble, census.retain
    if retain is None or retain.labels is None or not e.base.any():
        return False
    mean = (encode(e, retain.labels).sum(axis=0) + census.forget.labels.sum(axis=0)) / census.n_given
    return np.allclose(e.link.apply(e.base[None])[0], mean, rtol=1e-6, atol=0)


def _guess_n_trained(training: Training, chance_z2: float) -> float:
    census, e, newton = training.census, training.census.ensemble, training.newton
    if e.count is not None:
        return max(float(np.median(e.count[e.roots])), census.n_known)
    if e.weight is not None:  # XGBoost's Hessians, against that of a typical row in the same tree
        return max(float(np.median(e.weight[e.roots] / training.row_curvature[e.roots, 0])), census.n_known)
    if newton.misfit < 0.3:
        return max(census.n_given / (1 - newton.misfit), census.n_known)
    # Late splits are as strong as chance makes them, and a split's strength grows with the rows. A booster
    # that stopped within a few time constants was still fitting signal.
    typical = chance_z2 * (1 + 12 * np.exp(-newton.rate * e.n_voters / 1.5))
    if is_leaf_wise(e):  # The fewer leaves, the more candidates each split has beaten.
        typical *= float(np.clip(1.1 * (125 * e.n_trees / e.n_nodes) ** 0.2, 1, 2))
    if e.link is Link.SOFTMAX:  # A class's residuals lie in few of the rows, so fewer candidates compete.
        typical *= 0.8
    quantile = 0.9 if is_symmetric(e) else 0.5
    trees_per_round = e.n_trees / len(training.booster.rounds)
    late = _late_nodes(e, min(e.n_trees, _SPENT_AGE / training.pace * trees_per_round))
    guess = 20.0 * max(census.n_known, 500)
    for _ in range(2 if late.any() else 0):
        z2 = (training.score_splits(training.unseen_curvature(guess))[1] / _breadth(e))[late]
        guess = float(np.clip(guess * typical / (np.quantile(z2, quantile) + 1e-9), census.n_known, 1e9))
    return guess
