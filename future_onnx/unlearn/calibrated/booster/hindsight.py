"""Checks the size of a booster's influence against what its late rounds did for the forget rows.

Late rounds fit little but noise. On rows that they never saw, they do nothing to mend the errors of the early
rounds, so whatever they mend on the forget rows is those rows' own influence.
"""

import numpy as np

from converters.ensemble import Floats
from converters.routing import sum_leaves
from future_onnx.unlearn.calibrated.booster.training import Training

# Ages are rounds times `Training.pace`.
_EARLY_AGE = 20.0  # most of the signal has been fitted by then
_SIGNAL_AGE = 3.0  # over a booster's age, the share of its late rounds that is still signal
_FACTORS = np.geomspace(0.4, 4, 25)
_MIN_ROWS = 30


def hindsight_factor(training: Training, pulls: Floats, doubt: float) -> float:
    """Return a factor for the (rounds, forget rows, outputs) `pulls`, whose logarithm has this doubt."""
    booster, forget, link = training.booster, training.census.forget, training.census.ensemble.link
    age, half = training.pace * len(pulls), len(pulls) // 2
    if age < _EARLY_AGE / 2 or len(forget) < _MIN_ROWS or booster.weights is not None:
        return 1.0
    early = min(half, round(_EARLY_AGE / training.pace))
    early_scores, early_pull = booster.start + _steps(training, 0, early), pulls[:early].sum(axis=0)
    late_steps, late_pull = _steps(training, half, len(pulls)), pulls[half:].sum(axis=0)

    def errors(factor: float) -> Floats:
        return forget.labels - link.apply(early_scores - factor * early_pull)

    def mended(factor: float) -> Floats:
        products: Floats = np.einsum("nk,nk->n", errors(factor), late_steps - factor * late_pull)
        return products

    totals = np.array([mended(factor).sum() for factor in _FACTORS])
    if not totals[0] > 0 > totals[-1]:
        return 1.0
    measured = float(np.interp(0, -np.minimum.accumulate(totals), _FACTORS))
    error = errors(measured)
    chance = np.linalg.norm(mended(measured)) / max(measured * float((error * late_pull).sum()), 1e-300)
    variance = (0.08 + 5 / age) ** 2 + chance**2 + (3 * _oddness(training, error)) ** 2
    return float((measured * (1 - _SIGNAL_AGE / age)) ** (doubt**2 / (doubt**2 + variance)))


def _steps(training: Training, first: int, stop: int) -> Floats:
    """Return what these rounds add to the forget rows' (rows, outputs) scores."""
    booster = training.booster
    trees = slice(*np.searchsorted(booster.round_of, [first, stop]))
    return sum_leaves(booster.ensemble.only(trees), training.census.forget.leaves[trees], booster.steps)


def _oddness(training: Training, error: Floats) -> float:
    """Return how far the rows are from a fair sample, as when picked for a class or a wrong label."""
    census = training.census
    tilt = np.abs(error.sum(axis=0)) - 3 * np.linalg.norm(error, axis=0)
    oddness = float(np.maximum(tilt, 0).sum() / np.abs(error).sum())
    if census.ensemble.link.classifies:
        expected = census.ensemble.link.slope(census.forget.labels - error).sum()
        oddness += max(float((error**2).sum() / (expected + 1e-30)) - 1.6, 0)
    return oddness
