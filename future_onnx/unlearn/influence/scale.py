"""Measures the size of the influence on the model in hand.

The contrasts that are mostly noise do next to nothing to mend the errors of rows that they never saw. So
whatever they mend on training rows, beyond what they do for any holdout, is those rows' own influence.
"""

from dataclasses import dataclass, replace

import numpy as np

from future_onnx.errors import BadData
from future_onnx.trees.ensemble import Floats, Link
from future_onnx.unlearn import constants
from future_onnx.unlearn.influence.contrasts import dots
from future_onnx.unlearn.rows.counts import NodeCounts
from future_onnx.unlearn.rows.group import Group

FEWEST_ROWS = 30
_PLAIN = 3.0  # standard errors
_SURE_ERROR, _FLIPPED_ERROR = 0.05, 0.7  # mean errors in probability
_SLIGHT_FACTOR = 0.15  # of the guessed influence

NEVER_SEEN = (
    "The model shows no sign of having been trained on the forget rows. Their labels may be the wrong way "
    "round, they may belong to another model, or they may have been forgotten already."
)
NOT_TRAINING_DATA = (
    "The model shows no sign of having been trained on the retained rows. Give training rows as --retain, "
    "and rows that it never saw as --holdout."
)
OVERRIDE = " If the rows are right, pass --allow-misfit."


@dataclass(frozen=True)
class Split:
    """Some rows' scores and influence, each parted into noise and the rest. Arrays are (rows, outputs)."""

    group: Group
    noise: Floats  # the part of the score
    influence: Floats  # as guessed, and 0 on rows never seen
    noise_influence: Floats

    def times(self, factor: float) -> "Split":
        return replace(self, influence=factor * self.influence, noise_influence=factor * self.noise_influence)


@dataclass(frozen=True)
class Measured:
    """A factor on the guessed influence."""

    factor: float
    error: float
    size: float  # what the guessed influence mends on a row

    @property
    def most(self) -> float:
        return self.factor + _PLAIN * self.error


def measure_scale(
    counts: NodeCounts,
    forget: Split,
    retained: Split | None,
    baseline: Split | float,
    doubt: float,
    *,
    is_proved: bool = False,
) -> float:
    """Return a factor on the guessed influence, whose logarithm has this doubt.

    `baseline` is the holdout, or else the share of the measure that is thought to be signal. Unless it
    `is_proved` that the rows trained the model, the measure also checks that.
    """
    link, factor = counts.ensemble.link, 1.0

    def errors(rows: Split, guess: float) -> Floats:
        found = _errors(link, rows, guess)
        # A few outliers on either side would decide a regressor's comparison with a holdout.
        by_sign = isinstance(baseline, Split) and not link.classifies
        return rows.group.weights * np.sign(found - np.median(found, axis=0)) if by_sign else found

    for _ in range(2):  # The rows' errors depend a little on the answer.
        own, others = (_measure(rows, errors(rows, factor)) if rows else None for rows in (forget, retained))
        if own and others and retained:  # A few rows seldom hold the rare large terms, and so look too sure.
            usual = others.error * others.size / own.size * np.sqrt(len(retained.group) / len(forget.group))
            own = replace(own, error=max(own.error, float(usual)))
        # Like rows bring no evidence of their own.
        own = own and replace(own, error=own.error * float(np.sqrt(np.median(counts.n_alike))))
        if not (found := [measured for measured in (own, others) if measured]):
            return 1.0
        # Newer rows among the retained ones would dilute the measure.
        if own and others and own.factor - others.factor > _PLAIN * np.hypot(own.error, others.error):
            found = [own]
        precisions = np.array([measured.error**-2 for measured in found])
        pooled, size = np.average([(measured.factor, measured.size) for measured in found], 0, precisions)
        signal, scatter, bias = 0.0, 1 / precisions.sum(), 0.0
        if isinstance(baseline, Split):
            mended = dots(errors(baseline, 0.0), baseline.noise) / size
            signal, scatter = mended.mean(), scatter + mended.var() / len(mended)
        else:  # A regressor's outliers pull less than their errors suggest, which offsets the signal.
            pooled, bias = (
                pooled * (1 - baseline * link.classifies),
                constants.LATE_DOUBT + constants.SIGNAL_DOUBT * baseline,
            )
        measured = np.clip(pooled - signal, 1 / 4, 4)
        variance = scatter / max(measured, 1) + bias**2  # of its logarithm, midway to the guess
        factor = float(measured ** (doubt**2 / (doubt**2 + variance)))
    if not (is_proved or counts.options.allow_misfit):
        _check_trained(counts, forget, retained, own, others, signal)
    return factor


def _check_trained(
    counts: NodeCounts, forget: Split, retained: Split | None, own: Measured | None, others: Measured | None,
    signal: float,
) -> None:  # fmt: skip
    """Refuse rows that surely have under half of the other group's influence, or next to none."""
    link = counts.ensemble.link
    if others and own and others.most < min(own.factor - _PLAIN * own.error, 1 + signal) / 2:
        raise BadData(NOT_TRAINING_DATA + OVERRIDE)
    if own is None:
        return
    errors = np.abs(_errors(link, forget, 1.0)).mean()
    missed = np.abs(forget.group.labels - link.apply(forget.group.scores)).mean()
    is_flipped = link is Link.LOGISTIC and missed > _FLIPPED_ERROR and own.factor < _SLIGHT_FACTOR
    # Rows picked for their errors, as those of a backdoor are, have noise that was picked with them.
    is_fair = errors > _SURE_ERROR * link.classifies
    if retained:
        is_fair = 1 / 2 < errors / np.abs(_errors(link, retained, 1.0)).mean() < 2
    least = min(others.factor, 1 + signal) / 2 if others else signal + _SLIGHT_FACTOR
    if is_flipped or (is_fair and own.most < least):
        raise BadData(NEVER_SEEN + OVERRIDE)


def _measure(rows: Split, errors: Floats) -> Measured | None:
    """Return the factor at which the noise, less the rows' own part of it, mends none of their errors."""
    if len(rows.group) < FEWEST_ROWS:
        return None
    mended, own = dots(errors, rows.noise), dots(errors, rows.noise_influence)
    if (size := float(own.mean())) <= 0:
        return None
    factor = float(mended.mean() / size)
    return Measured(factor, float((mended - factor * own).std() / np.sqrt(len(own)) / size) + 1e-9, size)


def _errors(link: Link, rows: Split, factor: float) -> Floats:
    """Return the rows' errors without the noise, and without their influence on the rest."""
    group = rows.group
    scores = group.scores - rows.noise - factor * (rows.influence - rows.noise_influence)
    errors = group.labels - link.apply(scores)
    if not link.classifies:  # Under some losses they do not average to 0.
        errors -= errors.mean(axis=0)
    return np.asarray(group.weights * errors)
