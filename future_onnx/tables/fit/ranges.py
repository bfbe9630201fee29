"""Each column against the model's thresholds or categories for it.

Thresholds lie among the training values, so ordinary rows fall on both sides of some. Forget rows need
not be ordinary: they may be one person, one class or a planted extreme. On them, a column that misses
its thresholds is only a doubt, unless it has plainly traded places with another.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from converters.ensemble import Flags, Floats, Split
from converters.model import Model
from future_onnx.tables.fit.skill import is_worse_swapped
from future_onnx.tables.rows import Rows

_SAMPLED_NODES = 20_000
_FEWEST_THRESHOLDS = 8  # a few may all lie in a tail that these rows miss
_FEWEST_VALUES = 8  # a sparse column can be all but constant
_FEWEST_ROWS_TO_SWAP = 8
_NEARLY_ALL = 0.97
_MOST_SUSPECTS = 20


@dataclass(frozen=True)
class Finding:
    problem: str  # names columns, and quotes no value
    is_plain: bool


class RangeCheck:
    """A sample of a model's splits. `titles` names each of its inputs."""

    def __init__(self, model: Model, titles: Sequence[str]) -> None:
        self._titles = titles
        self._input = {spec.feature: at for at, spec in enumerate(model.inputs) if spec.feature is not None}
        ensemble = model.ensembles[0]
        if ensemble.n_nodes <= _SAMPLED_NODES:
            nodes = np.arange(ensemble.n_nodes)
        else:
            nodes = np.sort(np.random.default_rng(0).integers(ensemble.n_nodes, size=_SAMPLED_NODES))
        nodes = nodes[np.isin(ensemble.split[nodes], (Split.AT_MOST.value, Split.BELOW.value))]
        # Trainers write a huge threshold for a split that only sets missing values apart.
        nodes = nodes[np.abs(ensemble.threshold[nodes]) < 1e30]
        self._feature, self._threshold = ensemble.feature[nodes].astype(np.intp), ensemble.threshold[nodes]
        self._counts = np.maximum(np.bincount(self._feature), 1)

    def findings(self, rows: Rows, are_ordinary: bool) -> Iterator[Finding]:
        features = np.where(np.isfinite(rows.features), rows.features, np.nan)
        low, high = np.fmin.reduce(features), np.fmax.reduce(features)
        under = self._share(self._threshold < low[self._feature])
        over = self._share(self._threshold > high[self._feature])
        suspects = [at for at in np.flatnonzero(under + over >= _NEARLY_ALL).tolist() if at in self._input]
        suspects.sort(key=lambda at: (low[at] == high[at], min(under[at], over[at]), -self._counts[at]))
        raw = None
        for at in suspects[:_MOST_SUSPECTS]:
            own = self._threshold[self._feature == at]
            if len(np.unique(own)) < _FEWEST_THRESHOLDS:
                continue
            first, last = np.quantile(own, [1 - _NEARLY_ALL, _NEARLY_ALL])
            gap, spread = max(first - high[at], low[at] - last), high[at] - low[at]
            title, is_far = self._titles[self._input[at]], gap > 2 * min(spread or np.inf, last - first)
            if spread and len(rows) >= _FEWEST_ROWS_TO_SWAP:
                raw = raw or self._in_raw_units(rows)
                other = self._traded_with(at, *raw, is_far)
                if other is not None and not is_worse_swapped(rows, self._input[at], other):
                    problem = f"{title} and {self._titles[other]} fit each other's thresholds, not their own"
                    yield Finding(problem, True)
            is_varied = len(_distinct(features[:, at])) >= _FEWEST_VALUES
            # A few close values are far from most thresholds by their own measure, so take the model's.
            if is_far and (is_varied or gap > 2 * (last - first)):
                side = "above" if low[at] > first else "below"
                yield Finding(f"{title} lies far {side} the thresholds for it", are_ordinary and is_varied)

    def _traded_with(self, at: int, cells: Floats, thresholds: Floats, is_far: bool) -> int | None:
        """Find an input of another scale whose thresholds part these values, and whose values ours part.

        One of the two must lie far from its own thresholds.
        """
        values, own = _distinct(cells[:, at]), thresholds[self._feature == at]
        if len(values) < 2:
            return None
        covered = self._share((thresholds >= values[0]) & (thresholds <= values[-1]))
        best, most_bins = None, 4
        for other in np.argsort(-covered, kind="stable")[:_MOST_SUSPECTS].tolist():
            theirs = _distinct(cells[:, other])
            if covered[other] < 0.5 or len(theirs) < 2 or 1 / 5 < np.ptp(theirs) / np.ptp(values) < 5:
                continue
            their_own = thresholds[self._feature == other]
            reach = 2 * max(np.ptp(their_own), np.ptp(values))
            if not is_far and np.mean(np.abs(cells[:, other] - np.median(their_own)) > reach) < 0.8:
                continue
            n_bins = _n_bins(theirs, own)
            if n_bins > most_bins and n_bins >= 2 * _n_bins(theirs, their_own):
                best, most_bins = self._input[other], n_bins
        return best

    def _in_raw_units(self, rows: Rows) -> tuple[Floats, Floats]:
        """Return (rows, features) cells and (splits,) thresholds as they are before any scaler."""
        cells = np.full(rows.features.shape, np.nan)
        for spec, column in zip(rows.model.inputs, rows.columns, strict=True):
            if spec.feature is not None and spec.kind != "text":
                cells[:, spec.feature] = np.where(np.isfinite(column), column, np.nan)
        scaled = np.where(np.isnan(cells), np.nan, rows.features)
        low, scaled_low = np.fmin.reduce(cells), np.fmin.reduce(scaled)
        with np.errstate(all="ignore"):  # a constant column shows no scale, and gets NaN
            scale = (np.fmax.reduce(cells) - low) / (np.fmax.reduce(scaled) - scaled_low)
            of = self._feature
            return cells, low[of] + scale[of] * (self._threshold - scaled_low[of])

    def _share(self, holds: Flags) -> Floats:
        """Return, for each feature, the share of its splits where (splits,) `holds`."""
        return np.bincount(self._feature, holds) / self._counts


def unknown_categories(rows: Rows, titles: Sequence[str], are_ordinary: bool) -> Iterator[Finding]:
    """Find text columns whose encoders know next to none of their values."""
    strangers = {}
    for spec, title, cells in zip(rows.model.inputs, titles, rows.columns, strict=True):
        if spec.used and spec.kind == "text" and spec.categories:
            n_known = sum(map(spec.categories.__contains__, cells))
            if n_known < 0.1 * np.count_nonzero(cells != ""):
                yield Finding(f"{title} holds unknown categories", are_ordinary and not n_known)
                strangers[title] = spec.categories, set(cells) - {""}
    for (a, (known_a, found_a)), (b, (known_b, found_b)) in combinations(strangers.items(), 2):
        if found_a <= known_b and found_b <= known_a:
            yield Finding(f"{a} and {b} hold each other's categories", True)


def _distinct(column: Floats) -> Floats:
    return np.unique(column[~np.isnan(column)])


def _n_bins(values: Floats, thresholds: Floats) -> int:
    return len(np.unique(np.searchsorted(np.sort(thresholds), values)))
