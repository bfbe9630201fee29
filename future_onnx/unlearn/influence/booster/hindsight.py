"""Checks the size of a booster's influence against what its late rounds did for the forget rows.

Late rounds fit little but noise. On rows that they never saw, they do nothing to mend the errors of the early
rounds, so whatever they mend on the forget rows is those rows' own influence.
"""

import numpy as np
from numpy.typing import NDArray

from converters.ensemble import Floats
from converters.routing import sum_leaves
from future_onnx.unlearn.influence.booster.training import Training

# Ages are rounds times `Training.pace`.
_EARLY_AGE = 20.0  # most of the signal has been fitted by then
_SIGNAL_AGE = 3.0  # over a booster's age, the share of its late rounds that is still signal
_FACTORS = np.geomspace(0.4, 4, 25)
_BY_HEART = 0.08  # log loss that the late rounds take off a row
_MIN_ROWS = 30
_MOST_CHANCE = 0.15  # relative standard error, past which the measured ratio is biased as well as noisy


def phases(training: Training) -> NDArray[np.intp]:
    """Return 0, 1 or 2 for each round: early, in between, or late."""
    n_rounds = len(training.booster.rounds)
    ends = min(n_rounds // 2, round(_EARLY_AGE / training.pace)), n_rounds // 2
    return np.searchsorted(ends, np.arange(n_rounds), "right")


def hindsight_factor(training: Training, pulls: Floats, doubt: float) -> float:
    """Return a factor for the (phases, forget rows, outputs) `pulls`, whose logarithm has this doubt."""
    booster, forget, link = training.booster, training.census.forget, training.census.ensemble.link
    age = training.pace * len(booster.rounds)
    if age < _EARLY_AGE / 2 or len(forget) < _MIN_ROWS or booster.weights is not None:
        return 1.0
    early_scores, late_steps = booster.start + _steps(training, 0), _steps(training, 2)
    early_pull, _, late_pull = pulls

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
    scatter, own = float(np.linalg.norm(mended(measured))), measured * float((error * late_pull).sum())
    if scatter >= max(_MOST_CHANCE, doubt / 2) * own:
        return 1.0
    if link.classifies:  # Signal cannot mend much so late, so rows learnt by heart make the check surer.
        age *= max(1.0, own / len(forget) / _BY_HEART)
    variance = (0.08 + 5 / age) ** 2 + (scatter / own) ** 2 + (3 * _oddness(training, error)) ** 2
    return float((measured * (1 - _SIGNAL_AGE / age)) ** (doubt**2 / (doubt**2 + variance)))


def _steps(training: Training, phase: int) -> Floats:
    """Return what this phase adds to the forget rows' (rows, outputs) scores."""
    booster = training.booster
    trees = slice(*np.searchsorted(phases(training)[booster.round_of], [phase, phase + 1]))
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
