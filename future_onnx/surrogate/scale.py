"""The scale-free space in which gates work, so that one sigma serves features of any unit."""

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Floats

_EMPTY_BIN = 0.01  # width of a bin that holds no row, relative to one that does


class RankScale:
    """Maps each feature to [0, 1] by rank, keeping every value on its side of every threshold.

    The model's thresholds, and the midpoints between the given rows' values, cut a feature into bins.
    A value sits at the centre of its bin and a threshold on an edge, so tied values are never on a gate.
    """

    def __init__(self, ensemble: Ensemble, rows: Floats | None = None) -> None:
        self._ensemble, self._nodes = ensemble, ensemble.thresholds_by_feature
        self._cuts: dict[int, Floats] = {}
        self._centres: dict[int, Floats] = {}
        self.thresholds = np.full(ensemble.n_nodes, np.nan)  # NaN where a node has no gate
        for feature, own in self._nodes.items():
            values = np.empty(0) if rows is None else np.unique(rows[:, feature])
            values = values[np.isfinite(values)]
            cuts = np.union1d(ensemble.distinct_cuts[feature], values[:-1] / 2 + values[1:] / 2)
            widths = np.full(len(cuts) + 1, _EMPTY_BIN)
            widths[np.searchsorted(cuts, values)] = 1
            widths /= widths.sum()
            edges = np.cumsum(widths)
            self._cuts[feature], self._centres[feature] = cuts, edges - widths / 2
            self.thresholds[own] = edges[np.searchsorted(cuts, ensemble.cut[own])]

    def ranks(self, rows: Floats) -> Floats:
        """Return the (rows, features) positions of `rows`; NaN stays NaN."""
        ranks = np.zeros(rows.shape)
        for feature, cuts in self._cuts.items():
            ranks[:, feature] = self._centres[feature][np.searchsorted(cuts, rows[:, feature])]
        return np.where(np.isnan(rows), np.nan, ranks)

    def harden(self, thresholds: Floats) -> Ensemble:
        """Return the ensemble with these (nodes,) thresholds. One that crossed no bin keeps its bits."""
        cut = self._ensemble.cut.copy()
        for feature, nodes in self._nodes.items():
            cuts = self._cuts[feature]
            n_bins_left = np.searchsorted(self._centres[feature], thresholds[nodes])
            cut[nodes] = cuts[np.clip(n_bins_left - 1, 0, len(cuts) - 1)]
        moved = np.flatnonzero((cut != self._ensemble.cut) & ~np.isnan(cut))
        return self._ensemble.with_cuts(moved, cut[moved])
