"""The given rows routed through the forest's first trees, which stand for them all."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Flags, Floats, Indices
from future_onnx.trees.restructure import tidy
from future_onnx.trees.routing import route
from future_onnx.trees.sweeps import count, sum_down
from future_onnx.unlearn.regrow.forest.growing import Sites
from future_onnx.unlearn.regrow.forest.table import Table

_CELLS = 400_000  # rows times trees
_ROWS_PER_BATCH = 1 << 18


@dataclass(frozen=True)
class Survey:
    trees: Ensemble
    table: Table
    leaves: Indices  # (trees, rows)
    count: Floats  # (nodes,) of rows, forget rows included

    @classmethod
    def of(cls, e: Ensemble, table: Table) -> "Survey":
        n_rows = table.values.shape[1]
        n_trees = int(np.clip(_CELLS // n_rows, 1, e.n_trees))
        first = replace(e.only(slice(n_trees)), offsets=e.offsets[: n_trees + 1])
        trees = tidy(first)
        trees = replace(trees, value=trees.value * (e.n_trees / n_trees))
        batches = np.array_split(table.values.T, 1 + n_rows // _ROWS_PER_BATCH)
        leaves = np.hstack([route(trees, rows.astype(float, order="C")) for rows in batches])
        return cls(trees, table, leaves, count(trees, leaves))

    @cached_property
    def rows_per_leaf(self) -> float:
        return self.leaves.size / int(self.trees.is_leaf.sum())

    def branches(self, most_rows: float, budget: float, among: Flags | bool = True) -> list[Sites]:
        """Return branches of up to so many rows and not far fewer, tree by tree, until they hold `budget`.

        They are picked by size alone. Picking by shape would bias the figures that are read from them.
        """
        e, fits = self.trees, self.count <= most_rows
        chosen = among & fits & ((e.depth == 0) | (~fits[e.parent] & (self.count > most_rows / 4)))
        if not chosen.any():
            chosen = among & (e.depth == 0)
        return self.sites(chosen & (np.cumsum(self.count * chosen) - self.count < budget))

    def sites(self, chosen: Flags) -> list[Sites]:
        """Return the rows at (nodes,) `chosen`, of which none is below another."""
        e, found = self.trees, []
        number = sum_down(e, np.cumsum(chosen, dtype=float) * chosen).astype(np.int32)
        for tree in np.unique(e.tree[chosen]).tolist():
            nodes = np.flatnonzero(chosen & (e.tree == tree)).astype(np.int32)
            owner = number[self.leaves[tree]] - number[nodes[0]]
            rows = np.flatnonzero(owner >= 0).astype(np.int32)
            rows = rows[np.argsort(owner[rows], kind="stable")]
            found.append(Sites(tree, nodes, e.depth[nodes], rows, owner[rows]))
        return found

    def size_within(self, share: float) -> int:
        """Return the largest size of site at which regrowing takes at most this share of a retrain's work.

        Work is the rows at each split. A split is regrown once the nearest node above it, or itself, that
        holds a forget row is small enough.
        """
        e = self.trees
        reached = count(e, np.ascontiguousarray(self.leaves[:, : self.table.n_forget])) > 0
        step = np.where(e.depth > 0, self.count - self.count[e.parent], self.count)
        entry, work = sum_down(e, step * reached)[~e.is_leaf], self.count[~e.is_leaf]
        order = np.argsort(entry)
        too_dear = entry[order][np.cumsum(work[order]) > share * work.sum()]
        return int(too_dear[0]) - 1 if len(too_dear) else self.leaves.shape[1]
