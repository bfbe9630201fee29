"""Uses the bootstrap as a holdout that every forest carries with it.

A row is usually drawn Poisson(1) times for each tree, so 37% of the trees never saw it. We cannot tell which,
but on average the draws leave it exp(-reach) of the error that it would have had unseen.
"""

from dataclasses import replace

import numpy as np

from future_onnx.trees.ensemble import Floats
from future_onnx.unlearn import constants
from future_onnx.unlearn.influence.contrasts import dots
from future_onnx.unlearn.influence.forest.cross_fit import N_FOLDS, branches, correct_rows
from future_onnx.unlearn.influence.forest.paths import MOST_DRAWS, Paths
from future_onnx.unlearn.influence.scale import FEWEST_ROWS
from future_onnx.unlearn.recipe.shape import has_random_cuts
from future_onnx.unlearn.rows.group import Group, repeats_label

_GRID = np.linspace(-3, 3, 241)  # in standard deviations
_USUAL_ODDS = 3.0  # logarithmic


def measure_gain(paths: Paths, n_trained: float, doubt: float) -> tuple[Paths, bool]:
    """Return the paths with this forest's own gain, and whether its trees were grown on bootstrap samples.

    A tree fits the rows that it drew better than it fits all rows. That gap measures its overfitting, and
    shows in any labelled training rows. `doubt` is of the logarithm of the gain that the paths come with.
    """
    counts = paths.counts
    groups = [counts.forget] if np.median(counts.n_alike) < MOST_DRAWS else []
    if counts.labelled:  # Anchors that steered the guess at leaf sizes would flatter it.
        groups.append(counts.anchors if n_trained <= counts.n_given else counts.probes)
    if (n_rows := sum(map(len, groups))) < FEWEST_ROWS:
        return paths, False
    gaps, expected = np.hstack([_gaps(paths, group) for group in groups])
    if expected.mean() <= 0:
        return paths, False
    ratio = float(gaps.mean() / expected.mean())
    scatter = np.var(gaps - ratio * expected) / expected.mean() ** 2 * max(1 - n_rows / n_trained, 0)
    variance = float(scatter + 4 * paths.gain**2) / n_rows
    gains, prior = paths.gain * np.exp(doubt * _GRID), np.exp(-(_GRID**2) / 2)
    posterior = np.log(prior / prior.sum()) - (ratio - gains) ** 2 / (2 * variance)
    # Without a bootstrap there is no gap. That is the rule with random cuts, and otherwise the exception.
    against = -(ratio**2) / (2 * variance) + _USUAL_ODDS * (1 if has_random_cuts(counts.ensemble) else -1)
    if against > np.logaddexp.reduce(posterior):
        return _without_bootstrap(paths), False
    gain = np.exp(np.average(np.log(gains), weights=np.exp(posterior - posterior.max())))
    return replace(paths, gain=float(gain)), True


def refine(paths: Paths, bootstrapped: bool, complete: bool) -> Floats:
    """Return the forget rows' influence, checked against what the bootstrap says of these very rows."""
    counts = paths.counts
    e, forget, influence = counts.ensemble, counts.forget, paths.influence(counts.forget)
    if e.value.shape[1] < e.n_outputs:
        return influence
    grown = paths.grown_out[forget.leaves, 0]
    is_grown = grown.mean(axis=0)[:, None] ** 2
    if bootstrapped:  # The gap runs low, and only grown-out leaves offer an exact total to correct it by.
        influence = influence * constants.LIMITED_GAIN ** (1 - grown.mean())
    if has_random_cuts(e) and not (bootstrapped or paths.grown_out.any()):
        return (influence + paths.left_out()) / 2  # Their errors are unrelated, and about as large.
    if np.median(counts.n_alike) >= MOST_DRAWS:  # Hardly a tree missed all of a person's rows.
        return np.asarray(influence + constants.NEARBY_WEIGHT * is_grown * (_nearby(paths) - influence))
    if len(forget) < FEWEST_ROWS:
        # Only a row that a tree never drew can disagree with a grown-out leaf.
        if complete or not (grown & ~repeats_label(e, forget)).any():
            return influence
        # A few rows' own errors are unbiased but noisy, so they are steadied by the best other guess at hand.
        steady = influence if bootstrapped else _nearby(paths)
        weight = constants.OWN_ERROR_WEIGHT if bootstrapped else constants.BLIND_ERROR_WEIGHT
        own = steady + weight * (paths.out_of_bag() - steady)
        return np.asarray(influence + is_grown * (own - influence))
    if not bootstrapped or not influence.any():
        return influence

    # The total is known exactly in grown-out trees, and bounded in any. Retained rows that are newer than the
    # model, and poor guesses at leaf sizes, both mislead the gain.
    along = np.sign(influence) * (paths.draws(forget) <= MOST_DRAWS)
    along /= (along * influence).sum() or 1.0
    ratio = max(float((along * paths.out_of_bag()).sum()), 1e-9)
    odds = np.expm1(np.minimum(paths.draws(forget), MOST_DRAWS))
    most = max(float((along * odds * (forget.labels - forget.scores)).sum()), 1e-9)
    factor = min(ratio ** (grown.mean() ** 2), most) if along.any() else 1.0
    if complete or e.n_trees < N_FOLDS or ratio < factor / 3:
        return factor * influence
    return correct_rows(paths, factor * influence)


def _nearby(paths: Paths) -> Floats:
    """Return the forget rows' influence, if unseen they would score as the branches around them do."""
    forget, (_, branch, _) = paths.counts.forget, branches(paths.counts)
    influence: Floats = forget.scores - paths.counts.ensemble.base - paths.mean(branch, paths.votes)
    return influence


def _without_bootstrap(paths: Paths) -> Paths:
    """Return the paths with a gain that needs no bootstrap. In grown-out trees, a row mends all its error."""
    forget = paths.counts.forget
    grown, size = paths.mean(forget, paths.grown_out.astype(float)), np.abs(paths.influence(forget))
    if grown.mean() < 0.9 or not size.any():
        return paths
    return replace(paths, gain=float(size.sum() / (size * paths.mean(forget, paths.lent[0])).sum()))


def _gaps(paths: Paths, group: Group) -> Floats:
    """Return (2, rows, 1) terms whose mean is the covariance of a row's label with its influence.

    The first are as the leaves show them, and the second as a gain of 1 predicts them. Only the noise in a
    leaf is weighed: its signal would add nothing to the mean, and much to the scatter.
    """
    e, own = paths.counts.ensemble, paths.split(group)
    # The gap is what one more draw would do, and each does less than the last.
    tilt = np.expm1(paths.sampling * paths.reach) / paths.reach * paths.noise
    drawn = paths.mean(group, dots(tilt, e.value * e.n_voters)).sum(axis=1, keepdims=True)
    observed = group.weights * (drawn - dots(paths.mean(group, tilt), group.labels - e.base))
    expected = dots(own.noise_influence, group.labels - group.scores + own.noise) / paths.gain
    return np.stack([observed, expected])
