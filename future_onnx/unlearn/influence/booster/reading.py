"""From a booster's node counts to its `Estimate`."""

from dataclasses import replace

import numpy as np

from future_onnx.kernels import in_background
from future_onnx.trees.ensemble import Flags, Floats, Link
from future_onnx.unlearn import constants
from future_onnx.unlearn.influence.booster.pull import measured_influence
from future_onnx.unlearn.influence.booster.refit import refit_steps
from future_onnx.unlearn.influence.booster.replay import Booster
from future_onnx.unlearn.influence.booster.size import base_is_their_mean, count_trained, guess_trained
from future_onnx.unlearn.influence.booster.training import Training
from future_onnx.unlearn.influence.estimate import BoosterEstimate, within_range
from future_onnx.unlearn.influence.scale import FEWEST_ROWS
from future_onnx.unlearn.losses import Loss
from future_onnx.unlearn.options import Recipe
from future_onnx.unlearn.recipe.shape import is_symmetric
from future_onnx.unlearn.recipe.weights import balancing, choose_class_weights
from future_onnx.unlearn.rows.counts import NodeCounts
from future_onnx.unlearn.rows.group import per_class

_EVEN = 0.04  # between the probabilities that a booster starts from
_SATURATED = 0.1  # of the learning rate, either side of it


def read_booster(counts: NodeCounts, booster: Booster, loss: Loss) -> BoosterEstimate:
    training = _with_best_weights(counts, booster, loss)
    e, counts, newton = booster.ensemble, training.counts, training.newton
    complete = counts.is_complete(newton.is_exact or base_is_their_mean(counts))
    n_counted = counts.counted(complete, count_trained(training))
    n_trained = n_counted or guess_trained(training)
    training = training.with_damping(n_trained) if is_symmetric(e) else training
    unseen = training.unseen_curvature(n_trained)
    await_refit = in_background(
        lambda: refit_steps(training, unseen, n_trained) if counts.sees_retained else e
    )

    splits, z2, strength = training.score_splits(unseen)
    # Like rows own the nodes where they matter, unless other rows are seen there.
    crowding = counts.crowding(counts.remaining(n_trained) * counts.sees_retained)
    noise_share = 1 / (1 + (strength / crowding) ** 2)
    gain = constants.BOOSTER_GAIN
    is_blind = not (counts.sees_retained or is_symmetric(e))  # The latter's empty leaves show their sizes.
    if e.link.classifies and is_blind and len(counts.forget) >= FEWEST_ROWS:
        gain *= constants.BLIND_GAIN
    pull = gain * training.rates * z2 / crowding * noise_share * splits.leverage
    # A file's counts are of the rows that each tree drew, and differ from tree to tree if that is not all.
    is_whole = e.weight is None if e.count is None else not np.ptp(e.count[e.roots])
    is_told = counts.options.trained_rows or counts.options.row_sampling
    is_sure = n_counted and (is_whole or is_told or n_counted == counts.n_known)
    doubt = constants.COUNTED_DOUBT if is_sure else constants.GUESSED_DOUBT
    influence = measured_influence(training, splits.step, pull, noise_share, doubt)
    influence = within_range(counts, influence * _likely_weights(training))

    count, refitted = counts.remaining(n_trained, at_most=True), await_refit()
    is_fixed = _is_saturated(training) & (counts.forget_count < count / 4)[:, None]
    refitted = replace(refitted, value=np.where(is_fixed, e.value, refitted.value))
    recipe = Recipe("booster", str(loss), round(n_trained), float(f"{training.newton.rate:.2g}"))
    return BoosterEstimate(
        counts,
        recipe,
        complete,
        n_trained,
        influence,
        count,
        refitted,
        splits.mass,
        is_fixed,
        _aim(counts, loss),
        training,
    )


def _with_best_weights(counts: NodeCounts, booster: Booster, loss: Loss) -> Training:
    weighted = Training.of(counts.with_weights(weights := choose_class_weights(counts)), booster, loss)
    if weights is None or not counts.labelled or weighted.newton.is_exact:
        return weighted
    # A booster stopped early is unbalanced too, so labelled rows must bear the weights out.
    plain = Training.of(counts.with_weights(None), booster, loss)
    is_borne_out = weighted.newton.misfit < 1.2 * plain.newton.misfit
    return weighted if is_borne_out or counts.options.class_weights else plain


def _likely_weights(training: Training) -> Floats | float:
    """Return (forget rows, 1) balancing weights if too few rows show them, and the booster starts even.

    Classes are seldom even by nature. With weights overlooked, each request would tilt the model one way.
    """
    counts, link = training.counts, training.loss.link
    is_unknown = not (counts.labelled or counts.options.class_weights) and counts.class_weights is None
    is_even = link is Link.LOGISTIC and np.ptp(link.predict(training.booster.start[None])) < _EVEN
    if is_unknown and is_even and len(counts.forget) > 2:
        return per_class(counts.forget.labels) @ balancing(counts)[:, None]
    return 1.0


def _aim(counts: NodeCounts, loss: Loss) -> float:
    """A model of the mean pays for overshoot in everyone's squared error, so it aims short of a guess."""
    if loss.link.classifies or loss.searches_line or counts.unseen:
        return 1.0
    return constants.REGRESSOR_AIM if counts.sees_retained else constants.BLIND_AIM


def _is_saturated(training: Training) -> Flags:
    """Return the (nodes, width) leaves that hold sure rows of one class.

    Their Newton step is the learning rate whichever rows they are, so they pile up there and a change shows.
    """
    size = np.abs(training.booster.steps) / training.newton.rate
    return (np.abs(size - 1) < _SATURATED) & (training.counts.ensemble.link is Link.LOGISTIC)
