"""Hard routing: which leaf each row reaches, and the scores that follow."""

import numpy as np
from numpy.typing import NDArray

from converters.ensemble import Ensemble, Flags, Floats, Indices, Split
from converters.kernels import in_parallel, kernel

_AT_MOST, _BELOW, _TRUNCATED = Split.AT_MOST.value, Split.BELOW.value, Split.TRUNCATED_MEMBER.value
_CELLS_PER_BATCH = 1 << 24


def route(ensemble: Ensemble, rows: Floats) -> Indices:
    """Return the (trees, rows) leaf that each of (rows, features) reaches in each tree."""
    e = ensemble
    rows = np.ascontiguousarray(rows, np.float64)
    if rows.shape[1] < e.n_features:
        raise ValueError(f"the trees read {e.n_features} features, and the rows have {rows.shape[1]}")
    leaves = np.empty((e.n_trees, len(rows)), np.int32)
    tests = e.split, e.feature, e.threshold, e.missing_left, e.category_offsets, e.categories
    in_parallel(_route, e.n_trees, e.roots, e.left, e.right, *tests, rows, leaves)
    return leaves


def sum_leaves(ensemble: Ensemble, leaves: Indices, value: Floats) -> Floats:
    """Return (rows, outputs) sums of (nodes, width) `value` over (trees, rows) `leaves`."""
    sums = np.zeros((leaves.shape[1], ensemble.n_outputs))
    in_parallel(_sum_leaves, len(sums), leaves, ensemble.first_output, value, sums)
    return sums


def score(ensemble: Ensemble, rows: Floats) -> Floats:
    """Return (rows, outputs) scores, before the link."""
    n_batches = 1 + len(rows) * ensemble.n_trees // _CELLS_PER_BATCH
    batches = np.array_split(rows, n_batches)
    return ensemble.base + np.vstack([sum_leaves(ensemble, route(ensemble, b), ensemble.value) for b in batches])


def predict(ensemble: Ensemble, rows: Floats) -> Floats:
    """Return (rows, classes) probabilities or (rows, 1) values."""
    return ensemble.link.predict(score(ensemble, rows))


@kernel
def _route(
    start: int, stop: int, roots: Indices, left: Indices, right: Indices, split: NDArray[np.uint8],
    feature: Indices, threshold: Floats, missing_left: Flags, category_offsets: Indices,
    categories: Floats, rows: Floats, leaves: Indices,
) -> None:  # fmt: skip
    for tree in range(start, stop):
        for row in range(len(rows)):
            node = roots[tree]
            while split[node]:
                x = rows[row, feature[node]]
                if x != x:
                    goes_left = missing_left[node]
                elif split[node] == _AT_MOST:
                    goes_left = x <= threshold[node]
                elif split[node] == _BELOW:
                    goes_left = x < threshold[node]
                else:
                    if split[node] == _TRUNCATED and x >= 0:
                        x = np.floor(x)
                    goes_left = False
                    for i in range(category_offsets[node], category_offsets[node + 1]):
                        goes_left |= categories[i] == x
                node = left[node] if goes_left else right[node]
            leaves[tree, row] = node


@kernel
def _sum_leaves(start: int, stop: int, leaves: Indices, first_output: Indices, value: Floats, sums: Floats) -> None:
    for tree in range(len(leaves)):
        for row in range(start, stop):
            for k in range(value.shape[1]):
                sums[row, first_output[tree] + k] += value[leaves[tree, row], k]
