"""Thresholds that a forget row defined, and where they would sit without it."""

import numpy as np

from future_onnx.kernels import in_parallel, kernel
from future_onnx.trees.ensemble import Ensemble, Flags, Floats, Indices
from future_onnx.unlearn.edits.values import NO_BOUND, is_among, own_values


class SplitMargins:
    """Tracks, on each side of a threshold, the forget and the retained values that come closest to it.

    A trainer puts a threshold on or between the two closest values, so it carries a trace of either.
    Values are stored by child, as `reach`: the value on a left child, and its negative on a right one.
    """

    def __init__(
        self, ensemble: Ensemble, forget_rows: Floats, forget_leaves: Indices, retained: Floats
    ) -> None:
        self.ensemble = ensemble
        self.forget_reach, self.retained_reach = np.full((2, ensemble.n_nodes), -np.inf)
        self._observe(forget_rows, forget_leaves, ensemble.has_threshold, self.forget_reach)
        # A tree that saw only some of the rows may have passed over closer ones.
        self._marked = _midway_from_forgotten(ensemble, self.forget_reach, forget_rows, retained)

    def add_retained(self, rows: Floats, leaves: Indices) -> None:
        self._observe(rows, leaves, self._marked, self.retained_reach)

    def defined(self) -> Flags:
        """Return the (nodes,) splits at which a forget row is closer than any retained one on its side."""
        defined = self._marked.copy()
        defined[self.ensemble.parent[self.forget_reach > self.retained_reach]] = True
        return defined

    def _observe(self, rows: Floats, leaves: Indices, marked: Flags, reach: Floats) -> None:
        e = self.ensemble
        shape = e.offsets, e.parent, e.left, e.right, e.feature
        above = np.empty_like(e.parent)
        in_parallel(_climb, e.n_trees, *shape, marked, self.forget_reach, rows, leaves, above, reach)


def _midway_from_forgotten(e: Ensemble, reach: Floats, forgotten: Floats, retained: Floats) -> Flags:
    """Return the (nodes,) splits that lie midway between a value that only forget rows have and another."""
    marked = np.zeros(e.n_nodes, bool)
    for feature, nodes in e.thresholds_by_feature.items():
        own, kept = own_values(forgotten[:, feature], retained[:, feature])
        for nearest in (reach[e.left[nodes]], -reach[e.right[nodes]]) if len(own) else ():
            at = np.isin(nearest, own) & (np.abs(e.threshold[nodes]) < NO_BOUND)
            mirrored = 2 * e.threshold[nodes[at]] - nearest[at]
            marked[nodes[at]] |= is_among(mirrored, np.union1d(own, kept), 2 * np.abs(e.threshold[nodes[at]]))
    return marked


@kernel
def _climb(
    start: int, stop: int, offsets: Indices, parent: Indices, left: Indices, right: Indices, feature: Indices,
    marked: Flags, rival: Floats, rows: Floats, leaves: Indices, above: Indices, reach: Floats,
) -> None:  # fmt: skip
    """Raise `reach` at the splits that are marked, or where it is still short of `rival` on either side."""
    for tree in range(start, stop):
        root, end = offsets[tree], offsets[tree + 1]
        first, last = 0, 16 + (end - root) // 8
        while first < len(rows):  # A few rows settle most large nodes, which later rows then skip.
            above[root] = -1  # the nearest ancestor-or-self whose parent is still watched
            for node in range(root + 1, end):
                split = parent[node]
                a, b = left[split], right[split]
                watched = marked[split] | (rival[a] > reach[a]) | (rival[b] > reach[b])
                above[node] = node if watched else above[split]
            for row in range(first, min(last, len(rows))):
                child = above[leaves[tree, row]]
                while child >= 0:
                    split = parent[child]
                    x = rows[row, feature[split]] * (2 * (left[split] == child) - 1)
                    if x > reach[child]:
                        reach[child] = x
                    child = above[split]
            first, last = last, 6 * last
