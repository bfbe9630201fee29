"""Hard routing: which leaf each row reaches, and the scores that follow."""

import numpy as np
from numpy.typing import NDArray

from converters.ensemble import Ensemble, Flags, Floats, Indices, Split
from converters.kernels import in_parallel, kernel

# What a kernel needs to apply a split: kind, cut, where NaN goes, category offsets and categories.
Tests = tuple[NDArray[np.uint8], Floats, Flags, Indices, Floats]

_MEMBER, _TRUNCATED = Split.MEMBER.value, Split.TRUNCATED_MEMBER.value
_CELLS_PER_BATCH = 1 << 24
_BLOCK = 256  # rows that descend a tree together, few enough to stay in cache


def tests_of(ensemble: Ensemble) -> Tests:
    e = ensemble
    return e.split, e.cut, e.missing_left, e.category_offsets, e.categories


def route(ensemble: Ensemble, rows: Floats) -> Indices:
    """Return the (trees, rows) leaf that each of (rows, features) reaches in each tree."""
    e = ensemble
    rows = np.require(rows, np.float64, "CW")
    if rows.shape[1] < e.n_features:
        raise ValueError(f"the trees read {e.n_features} features, and the rows have {rows.shape[1]}")
    leaves = np.empty((e.n_trees, len(rows)), np.int32)
    # Unsigned indices spare the kernel a test for wrap-around on every access.
    children = np.stack([e.right, e.left], axis=1).view(np.uint32)
    shape = e.roots.view(np.uint32), children, e.feature.view(np.uint32), tests_of(e)
    moving = np.empty((e.n_trees, _BLOCK), np.uint32)
    in_parallel(_route, e.n_trees, *shape, rows, moving, leaves.view(np.uint32))
    return leaves


def sum_leaves(ensemble: Ensemble, leaves: Indices, value: Floats, sums: Floats | None = None) -> Floats:
    """Add (nodes, width) `value` at (trees, rows) `leaves` to (rows, outputs) `sums`, which start at 0."""
    if sums is None:
        sums = np.zeros((leaves.shape[1], ensemble.n_outputs))
    arguments = leaves.view(np.uint32), ensemble.first_output, value, sums
    in_parallel(_sum_leaves, len(sums), *arguments, work=leaves.size * value.shape[1])
    return sums


def sum_rows(ensemble: Ensemble, leaves: Indices, amounts: Floats, sums: Floats | None = None) -> Floats:
    """Add (rows, outputs) `amounts` to their leaves' (nodes, width) `sums`: `sum_leaves` transposed."""
    if sums is None:
        sums = np.zeros(ensemble.value.shape)
    arguments = leaves.view(np.uint32), ensemble.first_output, amounts, sums
    in_parallel(_sum_rows, len(leaves), *arguments, work=leaves.size * sums.shape[1])
    return sums


def score(ensemble: Ensemble, rows: Floats) -> Floats:
    """Return (rows, outputs) scores, before the link."""
    batches = np.array_split(rows, 1 + len(rows) * ensemble.n_trees // _CELLS_PER_BATCH)
    sums = [sum_leaves(ensemble, route(ensemble, batch), ensemble.value) for batch in batches]
    return ensemble.base + np.vstack(sums)


def predict(ensemble: Ensemble, rows: Floats) -> Floats:
    """Return (rows, classes) probabilities or (rows, 1) values."""
    return ensemble.link.predict(score(ensemble, rows))


@kernel
def goes_left(tests: Tests, node: int, x: float) -> bool:
    split, cut, missing_left, category_offsets, categories = tests
    if x != x:
        return bool(missing_left[node])
    if split[node] < _MEMBER:
        return bool(x <= cut[node])
    if split[node] == _TRUNCATED and x >= 0:
        x = np.floor(x)
    low, high = category_offsets[node], category_offsets[np.int64(node) + 1]
    while low < high:
        middle = (low + high) >> 1
        if categories[middle] == x:
            return True
        low, high = (middle + 1, high) if categories[middle] < x else (low, middle)
    return False


@kernel
def _route(
    start: int, stop: int, roots: Indices, children: Indices, feature: Indices, tests: Tests,
    rows: Floats, moving: Indices, leaves: Indices,
) -> None:  # fmt: skip
    # A block of rows takes one step at a time. Their steps do not depend on each other and need no
    # branch, so the processor overlaps them: about three times as fast as following one row to its leaf.
    split = tests[0]
    for first in range(0, len(rows), _BLOCK * 16):
        for tree in range(start, stop):
            at, queue = leaves[tree], moving[start]
            for block in range(first, min(first + _BLOCK * 16, len(rows)), _BLOCK):
                size = min(_BLOCK, len(rows) - block)
                for i in range(size):
                    at[block + i], queue[i] = roots[tree], block + i
                n_moving = size if split[roots[tree]] else 0
                while n_moving:
                    n_left = 0
                    for i in range(n_moving):
                        row = queue[i]
                        node = at[row]
                        node = children[node, np.uint8(goes_left(tests, node, rows[row, feature[node]]))]
                        at[row], queue[np.uint32(n_left)] = node, row
                        n_left += split[node] != 0
                    n_moving = n_left


@kernel
def _sum_leaves(start: int, stop: int, leaves: Indices, first: Indices, value: Floats, sums: Floats) -> None:
    for tree in range(len(leaves)):
        at, out = leaves[tree, start:stop], sums[start:stop, first[tree] :]
        if value.shape[1] == 1:
            for row in range(len(at)):
                out[row, 0] += value[at[row], 0]
        else:
            for row in range(len(at)):
                for k in range(value.shape[1]):
                    sums[start + row, k] += value[at[row], k]


@kernel
def _sum_rows(start: int, stop: int, leaves: Indices, first: Indices, amounts: Floats, sums: Floats) -> None:
    for tree in range(start, stop):
        at, own = leaves[tree], amounts[:, first[tree] :]
        if sums.shape[1] == 1:
            for row in range(len(at)):
                sums[at[row], 0] += own[row, 0]
        else:
            for row in range(len(at)):
                for k in range(sums.shape[1]):
                    sums[at[row], k] += amounts[row, k]
