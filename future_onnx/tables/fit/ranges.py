"""Each column against the model's thresholds or categories for it.

Thresholds lie among the training values, so ordinary rows fall on both sides of some. Forget rows need
not be ordinary: they may be one person, one class or a planted extreme. On them, a column that misses
its thresholds is only a doubt, unless it has plainly traded places with another.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from converters.ensemble import Flags, Floats, Split
from converters.model import Model
from future_onnx.tables.rows import Rows

_SAMPLED_NODES = 20_000
_FEWEST_THRESHOLDS = 8  # a few may all lie in a tail that these rows miss
_FEWEST_VALUES = 8  # a sparse column can be all but constant
_FEWEST_ROWS_TO_SWAP = 8
_ONE_SIDED = 0.98
_MOST_SUSPECTS = 20


@dataclass(frozen=True)
class Finding:
    problem: str  # names columns, and quotes no value
    is_plain: bool


class RangeCheck:
    """A sample of a model's splits. `titles` names each of its inputs."""

    def __init__(self, model: Model, titles: Sequence[str]) -> None:
        self._inputs = list(zip(model.inputs, titles, strict=True))
        self._titles = {spec.feature: title for spec, title in self._inputs if spec.feature is not None}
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

    def worst(self, rows: Rows, are_ordinary: bool) -> Finding | None:
        findings = [*self._numbers(rows, are_ordinary), *self._categories(rows, are_ordinary)]
        return max(findings, key=lambda finding: finding.is_plain, default=None)

    def _numbers(self, rows: Rows, are_ordinary: bool) -> Iterator[Finding]:
        features = np.where(np.isfinite(rows.features), rows.features, np.nan)
        low, high = np.fmin.reduce(features), np.fmax.reduce(features)
        under, over = self._threshold < low[self._feature], self._threshold > high[self._feature]
        is_one_sided = np.maximum(self._share(under), self._share(over)) >= _ONE_SIDED
        suspects = [at for at in np.flatnonzero(is_one_sided).tolist() if at in self._titles]
        suspects.sort(key=lambda at: (low[at] == high[at], -self._counts[at]))
        for at in suspects[:_MOST_SUSPECTS]:
            own = self._thresholds(at)
            if len(np.unique(own)) < _FEWEST_THRESHOLDS:
                continue
            first, last = np.quantile(own, [1 - _ONE_SIDED, _ONE_SIDED])
            gap, spread = max(first - high[at], low[at] - last), high[at] - low[at]
            if gap <= 2 * min(spread or np.inf, last - first):
                continue
            title = self._titles[at]
            if spread and len(rows) >= _FEWEST_ROWS_TO_SWAP and (other := self._traded_with(at, features)):
                yield Finding(f"{title} and {other} fit each other's thresholds, and not their own", True)
            is_varied = len(_distinct(features[:, at])) >= _FEWEST_VALUES
            side = "above" if low[at] > first else "below"
            # A narrow group, such as one person's rows, is far from most thresholds by its own measure.
            if is_varied or gap > 2 * (last - first):
                yield Finding(f"{title} lies far {side} the thresholds for it", are_ordinary and is_varied)

    def _categories(self, rows: Rows, are_ordinary: bool) -> Iterator[Finding]:
        for (spec, title), cells in zip(self._inputs, rows.columns, strict=True):
            if spec.used and spec.kind == "text" and spec.categories:
                n_known = sum(map(spec.categories.__contains__, cells))
                if n_known < 0.1 * np.count_nonzero(cells != ""):
                    yield Finding(f"{title} holds unknown categories", are_ordinary and not n_known)

    def _traded_with(self, at: int, features: Floats) -> str | None:
        """Name a column of another scale whose thresholds part these values, and whose values ours part."""
        values, own = _distinct(features[:, at]), self._thresholds(at)
        covered = self._share((self._threshold >= values[0]) & (self._threshold <= values[-1]))
        best, most_bins = None, 4
        for other in np.argsort(-covered, kind="stable")[:_MOST_SUSPECTS].tolist():
            theirs = _distinct(features[:, other])
            if covered[other] < 0.5 or len(theirs) < 2 or 1 / 5 < np.ptp(theirs) / np.ptp(values) < 5:
                continue
            n_bins = _n_bins(theirs, own)
            if n_bins > most_bins and n_bins >= 2 * _n_bins(theirs, self._thresholds(other)):
                best, most_bins = self._titles.get(other), n_bins
        return best

    def _thresholds(self, feature: int) -> Floats:
        return np.sort(self._threshold[self._feature == feature])

    def _share(self, holds: Flags) -> Floats:
        """Return, for each feature, the share of its splits where (splits,) `holds`."""
        return np.bincount(self._feature, holds) / self._counts


def _distinct(column: Floats) -> Floats:
    return np.unique(column[~np.isnan(column)])


def _n_bins(values: Floats, thresholds: Floats) -> int:
    return len(np.unique(np.searchsorted(thresholds, values)))
