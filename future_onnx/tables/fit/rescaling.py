"""The patterns that labels in other units leave, in one target of one table."""

from dataclasses import dataclass, replace

import numpy as np

from converters.ensemble import Flags, Floats
from future_onnx.tables.fit.predicted import Predicted

_FEWEST_ROWS = 10
_Z = 3.0
_SPANS = 60  # how far a label may lie from its prediction, in spans or sizes of the usual predictions
_SPANS_OF_LABELS = 5  # or in spans of ordinary labels
_SKEW = 5  # times as far for counts and amounts, where a claim dwarfs its expected value
_LEVERAGE = 300  # a wild label lifts its own prediction by at least one part in this many
_TOTAL = 300  # times the sum of their predictions, which not even the largest claims add up to
_SLOPES = 1 / 20, 5  # of labels on predictions, in a short booster or among its worst errors
_GAP = 10  # a heavy tail thins out, and seldom jumps by this factor
_BETTER = 4  # times smaller an error after converting the labels. A 99% quantile gives 2.5


@dataclass(frozen=True)
class Reach:
    """The usual range of a model's predictions, and how far from them a label can be believed."""

    low: float
    median: float
    high: float
    allowed: float
    is_silent: bool  # the model predicts zero or a constant, which says nothing of the labels' size

    @classmethod
    def of(cls, usual: Floats, tables: list[Predicted], is_log: bool) -> "Reach":
        low, median, high = map(float, np.quantile(usual, [0.025, 0.5, 0.975]))
        is_skewed = is_log or any(_is_skewed(rows.labels) for rows in tables)
        is_silent = low == high or (not is_log and np.mean(np.abs(usual) <= 1e-3 * (high - low)) > 0.25)
        allowed = _SPANS * max(high - low, abs(low), abs(high)) * (_SKEW if is_skewed else 1)
        return cls(low, median, high, np.inf if is_silent else allowed, bool(is_silent))

    @property
    def span(self) -> float:
        return self.high - self.low

    def given(self, ordinary: Predicted) -> "Reach":
        """Return the reach that ordinary rows show, tail and all."""
        # The fewer they are, the less of the tail they hold.
        factor = _SPANS_OF_LABELS if np.count_nonzero(ordinary.labels) >= 500 else _SKEW * _SPANS_OF_LABELS
        return replace(self, allowed=factor * max(float(np.ptp(ordinary.labels)), self.span) or np.inf)

    def misses(self, rows: Predicted) -> bool:
        """Whether most labels are out of reach. Zero is the same in any unit."""
        is_far = self._is_far(rows)[rows.labels != 0]
        return bool(2 * is_far.sum() > len(is_far))

    def is_outweighed_by(self, rows: Predicted) -> bool:
        """Whether labels, less the largest, add up to far more than predictions. No tail explains that."""
        if np.count_nonzero(rows.labels) < _FEWEST_ROWS or self.is_silent:
            return False
        sizes = np.abs(rows.labels)
        return bool(sizes.sum() - sizes.max() > _TOTAL * np.abs(rows.values).sum())

    def has_stray(self, rows: Predicted) -> bool:
        """Whether some labels are out of reach, with no tail of others leading up to them."""
        is_far, errors = self._is_far(rows), np.abs(rows.errors)
        return bool(is_far.any() and errors[is_far].min() > _GAP * errors[~is_far].max(initial=0))

    def is_pulled_by(self, rows: Predicted) -> bool:
        """Whether the predictions of most of these rows have left the usual range, towards their labels."""
        return bool(np.mean(np.where(rows.errors > 0, rows.values > self.high, rows.values < self.low)) > 0.5)

    def _is_far(self, rows: Predicted) -> Flags:
        lift = np.sign(rows.errors) * (rows.values - self.median) - self.span / 2
        is_far: Flags = np.abs(rows.errors) > self.allowed + _LEVERAGE * lift.clip(0)
        return is_far


def find_rescaling(rows: Predicted, reach: Reach, least_shift: float) -> str | None:
    """Describe labels that follow the predictions closely, but only once converted."""
    labels, values = rows.labels, rows.values
    if len(rows) < _FEWEST_ROWS or not (np.ptp(labels) and np.ptp(values)):
        return None
    correlation = np.corrcoef(labels, values)[0, 1]
    if correlation * np.sqrt(len(rows)) < _Z or _r2(labels, values) > 0:
        return None
    # A low quantile lies near the logarithm of small numbers too, but not squarely on it.
    if _is_logarithm(values, labels, most_bias=0.15):
        return "are raw, where it was trained on their logarithms"
    # The logarithm of a mean lies above the mean of the logarithms.
    if _is_logarithm(labels, values, most_bias=0.35):
        return "are logarithms, where it was trained on raw values"
    if reach.is_pulled_by(rows):
        return None

    slope, offset = np.polyfit(values, labels, 1)
    left = labels - slope * values - offset
    gain = _BETTER if correlation > 0.5 else _BETTER**2
    # One wild prediction makes a large mean square, but leaves the median.
    if any(size(np.abs(rows.errors)) < gain * size(np.abs(left)) for size in (_rms, _median)):
        return None
    if not _SLOPES[0] < slope < _SLOPES[1]:
        return "follow its predictions only after rescaling"
    return (
        "follow its predictions only after a shift or rescaling" if _rms(rows.errors) > least_shift else None
    )


def could_be_means(rows: Predicted) -> bool:
    """Whether predictions are of a size to be the means of these counts or amounts."""
    labels, values = rows.labels, rows.values
    if labels.mean() > _TOTAL / 3 * values.mean():
        return False
    if np.count_nonzero(labels) < _FEWEST_ROWS:
        return True
    # Means vary less than what they are means of. Ranges between quantiles ignore one wild prediction.
    if min(labels.min(), values.min()) > 0 and np.log(values).std() > _BETTER * np.log(labels).std():
        return False
    low, high = np.quantile(values, [0.05, 0.95])
    return bool(np.median(values) < _TOTAL / 10 * labels.mean() and high - low < _BETTER * np.ptp(labels))


def are_logs_of_labels(rows: Predicted) -> bool:
    """Whether predictions are geometric means. A log link gives arithmetic ones, which are higher."""
    if len(rows) < _FEWEST_ROWS or rows.labels.min() <= 0 or rows.values.min() <= 0:
        return False
    ratios = rows.labels / rows.values
    excess, logs = ratios.mean() - 1, np.log(ratios)
    return bool(excess > _Z * ratios.std() / np.sqrt(len(rows)) and abs(logs.mean()) < np.log1p(excess) / 4)


def _is_skewed(labels: Floats) -> bool:
    median, top = np.quantile(np.abs(labels), [0.5, 0.9])
    return bool(top > 4 * median or np.mean(labels == 0) > 0.1)


def _is_logarithm(logs: Floats, raw: Floats, most_bias: float) -> bool:
    """`most_bias` is in standard deviations of `logs`."""
    raw, logs = raw[raw >= 0], logs[raw >= 0]
    if len(raw) < _FEWEST_ROWS or not np.ptp(logs):
        return False
    converted = [np.log1p(raw), *([np.log(raw), np.log10(raw)] if raw.min() > 0 else [])]
    return any(
        _r2(logs, guess) > 0.4
        and abs(np.mean(logs - guess)) < most_bias * logs.std()
        and _rms(logs - raw) > _BETTER * _rms(logs - guess)
        for guess in converted
    )


def _median(errors: Floats) -> float:
    return float(np.median(errors))


def _r2(labels: Floats, values: Floats) -> float:
    return 1 - _rms(labels - values) ** 2 / float(labels.var())


def _rms(errors: Floats) -> float:
    return float(np.sqrt(np.square(errors).mean()))
