"""Uses the bootstrap as a holdout that every forest carries with it.

A row is drawn Poisson(1) times for each tree, so about 37% of the trees never saw it. We cannot tell which,
but on average the draws leave it exp(-reach) of the error that it would have had unseen.
"""

from dataclasses import replace

import numpy as np

from converters.ensemble import Floats
from future_onnx.unlearn.influence.census import Group
from future_onnx.unlearn.influence.forest.influence import Paths, dots
from future_onnx.unlearn.influence.forest.second_opinion import N_FOLDS, branches, correct_rows
from future_onnx.unlearn.influence.recipe import has_random_cuts, row_weights

_GAIN_SPREAD = 0.7  # of the gain's logarithm, from one forest to another
_GRID = np.linspace(-3, 3, 241)  # in such spreads
_USUAL_ODDS = 3.0  # logarithmic
_OWN_ERRORS = {False: 0.8, True: 0.55}  # their weight, by whether retained rows measured the gain
_MIN_ROWS = 30


def measure_gain(paths: Paths, n_trained: float) -> tuple[Paths, bool]:
    """Return the paths with this forest's own gain, and whether its trees were grown on bootstrap samples.

    A tree fits the rows that it drew better than it fits all rows. That gap measures its overfitting, and
    shows in any labelled training rows.
    """
    census = paths.census
    groups = [census.forget]
    if census.labelled:  # Anchors that steered the guess at leaf sizes would flatter it.
        groups.append(census.anchors if n_trained <= census.n_given else census.probes)
    weights = np.vstack([np.broadcast_to(row_weights(g.labels, paths.weights), (len(g), 1)) for g in groups])
    expected = weights * np.vstack([_expected_gap(paths, group) for group in groups]) / paths.gain
    n_rows = len(expected)
    if n_rows < _MIN_ROWS or expected.mean() <= 0:
        return paths, False
    gaps = weights * _observed_gaps(paths, groups)
    ratio = float(gaps.mean() / expected.mean())
    scatter = np.var(gaps - ratio * expected) / expected.mean() ** 2 * max(1 - n_rows / n_trained, 0)
    variance = float(scatter + 4 * paths.gain**2) / n_rows
    gains, is_random = paths.gain * np.exp(_GAIN_SPREAD * _GRID), has_random_cuts(census.ensemble)
    prior = np.exp(-(_GRID**2) / 2)
    posterior = np.log(prior / prior.sum()) - (ratio - gains) ** 2 / (2 * variance)
    # Without a bootstrap there is no gap. That is the rule with random cuts, and otherwise the exception.
    against = -(ratio**2) / (2 * variance) + _USUAL_ODDS * (1 if is_random else -1)
    if against > np.logaddexp.reduce(posterior):
        return _without_bootstrap(paths), False
    gain = np.exp(np.average(np.log(gains), weights=np.exp(posterior - posterior.max())))
    return replace(paths, gain=float(gain)), True


def refine(paths: Paths, bootstrapped: bool, complete: bool) -> Floats:
    """Return the forget rows' influence, checked against what the bootstrap says of these very rows."""
    census = paths.census
    e, forget, influence = census.ensemble, census.forget, paths.influence(census.forget)
    if e.value.shape[1] < e.n_outputs:
        return influence
    grown = paths.grown_out[forget.leaves, 0]
    if len(forget) < _MIN_ROWS:
        agrees = np.isclose(e.value[forget.leaves] * e.n_voters + e.base, forget.labels, 1e-4, 1e-6)
        # Only a row that a tree never drew can disagree with a grown-out leaf.
        if complete or not (grown & ~agrees.all(axis=2)).any():
            return influence
        # A few rows' own errors are unbiased but noisy, so they are steadied by the best other guess at hand.
        steady = influence if bootstrapped else _nearby(paths)
        own = steady + _OWN_ERRORS[bootstrapped] * (paths.out_of_bag() - steady)
        return influence + grown.mean(axis=0)[:, None] ** 2 * (own - influence)
    if not bootstrapped or not influence.any():
        return influence

    # The total is known exactly in grown-out trees, and bounded in any. Retained rows that are newer than the
    # model, and poor guesses at leaf sizes, both mislead the gain.
    along = np.sign(influence) / np.abs(influence).sum()
    ratio = max(float((along * paths.out_of_bag()).sum()), 1e-9)
    most = max(float((along * (forget.labels - forget.scores)).sum() * np.expm1(1)), 1e-9)
    factor = min(ratio ** (grown.mean() ** 2), most)
    if complete or e.n_trees < N_FOLDS or ratio < factor / 3:
        return factor * influence
    return correct_rows(paths, factor * influence)


def _nearby(paths: Paths) -> Floats:
    """Return the forget rows' influence, if unseen they would score as the branches around them do."""
    forget, (_, branch, _) = paths.census.forget, branches(paths.census)
    influence: Floats = forget.scores - paths.census.ensemble.base - paths.mean(branch, paths.votes)
    return influence


def _without_bootstrap(paths: Paths) -> Paths:
    """Return the paths with a gain that needs no bootstrap. In grown-out trees, a row mends all its error."""
    forget = paths.census.forget
    grown = paths.mean(forget, paths.grown_out.astype(float))
    size = np.abs(paths.influence(forget))
    if grown.mean() < 0.9 or not size.any():
        # Guessed from the forget rows alone, their own small leaves look about twice as large as they are.
        is_blind = not paths.census.sees_retained and has_random_cuts(paths.census.ensemble)
        return replace(paths, gain=2.2 * paths.gain) if is_blind else paths
    return replace(paths, gain=float(size.sum() / (size * paths.mean(forget, paths.lent)).sum()))


def _centre(paths: Paths) -> Floats:
    centre: Floats = paths.census.anchors.scores.mean(axis=0) - paths.census.ensemble.base
    return centre


def _observed_gaps(paths: Paths, groups: list[Group]) -> Floats:
    """Return (rows, 1) terms whose mean is the covariance of a row's label with its influence."""
    e = paths.census.ensemble
    votes = e.value * e.n_voters
    # The gap is what one more draw would do. In a grown-out leaf only the first does anything.
    tilt = np.where(paths.grown_out, np.expm1(1), 1.0) * (votes - _centre(paths)[: votes.shape[1]])
    drawn = dots(tilt, votes)
    return np.vstack(
        [
            paths.mean(g, drawn).sum(axis=1, keepdims=True) - dots(paths.mean(g, tilt), g.labels - e.base)
            for g in groups
        ]
    )


def _expected_gap(paths: Paths, group: Group) -> Floats:
    """Return the same terms as the paths predict them."""
    e, influence = paths.census.ensemble, paths.influence(group)
    centred = group.labels - e.base - _centre(paths)
    expected = dots(influence, centred)
    if e.link.classifies:
        return expected
    # Up to a third of that is signal, which the part along the row's own error leaves out.
    error = group.labels - group.scores
    along: Floats = (
        dots(error, centred) * (influence * np.sign(error)).sum() / max(np.abs(error).sum(), 1e-300)
    )
    return along if along.sum() > 0.7 * expected.sum() else 0.7 * expected
