"""Thresholds that a forget row defined, and where they would sit without it."""

import numpy as np

from converters.ensemble import Ensemble, Flags, Floats, Indices, Link
from converters.kernels import in_parallel, kernel

_FIRST_LOOK = 2048  # retained rows that rule out most large nodes before the others are looked at


class Seats:
    """Tracks, on each side of a threshold, the forget and the retained values that come closest to it.

    A trainer puts a threshold on or between the two closest values, so it carries a trace of either.
    Values are stored by child, as `reach`: the value on a left child, and its negative on a right one.
    """

    def __init__(
        self, ensemble: Ensemble, forget_rows: Floats, forget_leaves: Indices, retained: Floats | None
    ) -> None:
        self.ensemble = ensemble
        self.forget_reach, self.retained_reach = np.full((2, ensemble.n_nodes), -np.inf)
        self._observe(
            forget_rows, forget_leaves, 0, len(forget_rows), ensemble.has_threshold, self.forget_reach
        )
        # Boosters share bin edges among all nodes, so a row also marks thresholds that it never meets.
        self._marked = []
        if retained is not None and ensemble.link is not Link.PROBABILITY:
            self._marked = _beside_forgotten(ensemble, forget_rows, retained)

    def add_retained(self, rows: Floats, leaves: Indices) -> None:
        for start, stop in (0, min(_FIRST_LOOK, len(rows))), (_FIRST_LOOK, len(rows)):
            if start < stop:
                self._observe(rows, leaves, start, stop, self.defined(), self.retained_reach)

    def defined(self) -> Flags:
        """Return the (nodes,) splits at which a forget row is closer than any retained one on its side."""
        defined = np.zeros(self.ensemble.n_nodes, bool)
        defined[self.ensemble.parent[self.forget_reach > self.retained_reach]] = True
        defined[self._marked] = True
        return defined

    def _observe(
        self, rows: Floats, leaves: Indices, start: int, stop: int, watched: Flags, reach: Floats
    ) -> None:
        e = self.ensemble
        shape = e.offsets, e.parent, e.left, e.feature
        in_parallel(
            _climb, e.n_trees, *shape, watched, rows, leaves, start, stop, np.empty_like(e.parent), reach
        )


def _beside_forgotten(e: Ensemble, forgotten: Floats, retained: Floats) -> list[int]:
    """Return the nodes whose threshold is next to a value that only forget rows have."""
    marked = []
    for feature, nodes in e.thresholds_by_feature.items():
        kept = np.sort(retained[:, feature])
        own = np.unique(forgotten[:, feature])
        own = own[(np.searchsorted(kept, own) == np.searchsorted(kept, own, "right")) & ~np.isnan(own)]
        if len(own):
            # Such a value and the threshold have no retained value between them.
            gaps = np.searchsorted(kept, e.cut[nodes], "right")
            marked += nodes[np.isin(gaps, np.searchsorted(kept, own))].tolist()
    return marked


@kernel
def _climb(
    first_tree: int, last_tree: int, offsets: Indices, parent: Indices, left: Indices, feature: Indices,
    watched: Flags, rows: Floats, leaves: Indices, start: int, stop: int, above: Indices, reach: Floats,
) -> None:  # fmt: skip
    for tree in range(first_tree, last_tree):
        # `above` skips to the nearest ancestor-or-self whose parent is watched.
        above[offsets[tree]] = -1
        for node in range(offsets[tree] + 1, offsets[tree + 1]):
            above[node] = node if watched[parent[node]] else above[parent[node]]
        for row in range(start, stop):
            child = above[leaves[tree, row]]
            while child >= 0:
                split = parent[child]
                x = rows[row, feature[split]] * (2 * (left[split] == child) - 1)
                if x > reach[child]:
                    reach[child] = x
                child = above[split]
