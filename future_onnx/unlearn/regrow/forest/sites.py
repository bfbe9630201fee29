"""Follows the forget rows down a tree, to the splits that stay and the branches that are grown again."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from future_onnx.kernels import kernel
from future_onnx.trees.ensemble import Ensemble, Flags, Floats, Indices
from future_onnx.trees.structure import spans
from future_onnx.unlearn.regrow.forest.cart import partition
from future_onnx.unlearn.regrow.forest.growing import Growth, Sites
from future_onnx.unlearn.regrow.forest.table import Table

_LEAST_SUPPORT = 0.5  # a split that keeps less of its gain without the forget rows was chosen for them
_RETAINED, _FORGET = 0, 1  # the groups of a tally
_WEIGHT, _ROWS = -2, -1  # its columns after the labels' slots


class _Tree(NamedTuple):
    left: Indices
    right: Indices
    feature: Indices
    cut: Floats
    missing_left: Flags


def find_sites(e: Ensemble, tree: int, table: Table, recipe: Growth, largest: int, middles: Floats) -> Sites:
    """Return the highest nodes on the forget rows' paths that hold at most `largest` rows, or must go.

    Each split that stays above them gets, in (nodes,) `middles`, the midpoint between its retained rows.
    """
    rows, n_nodes = np.arange(table.values.shape[1], dtype=np.int32), e.offsets[tree + 1] - e.offsets[tree]
    pending, found = np.empty((2, n_nodes, 4), np.int32)
    pending[0] = e.roots[tree], 0, len(rows), 0
    n_found = _descend(
        _Tree(e.left, e.right, e.feature, e.cut, e.missing_left), table, recipe.mean_weight,
        recipe.rules.min_leaf, largest, rows, pending, np.empty((e.height + 3, 2, table.n_slots + 2)), found,
        middles,
    )  # fmt: skip
    nodes, starts, stops, depths = np.ascontiguousarray(found[:n_found].T)
    rows, owner = rows[spans(starts, stops - starts)], np.repeat(np.arange(n_found), stops - starts)
    retained = rows >= table.n_forget
    return Sites(tree, nodes, depths, rows[retained], owner[retained].astype(np.int32))


@kernel
def _descend(
    t: _Tree, table: Table, weight: Floats, min_leaf: int, largest: int, rows: Indices, pending: Indices,
    sums: Floats, found: Indices, middles: Floats,
) -> int:  # fmt: skip
    """Fill `found` with the (node, start, stop, depth) of each site, and return their number.

    `sums` holds the tally of each pending node.
    """
    _tally(table, weight, rows, sums[0])
    n_pending, n_found = 1, 0
    while n_pending:
        n_pending -= 1
        node, start, stop, depth = pending[n_pending]
        if not sums[n_pending, _FORGET, _ROWS]:
            continue
        if t.left[node] >= 0 and stop - start > largest:
            values = table.values[t.feature[node]]
            middle = start + partition(rows[start:stop], values, t.cut[node], t.missing_left[node])
            left, right, sides = rows[start:middle], rows[middle:stop], sums[n_pending : n_pending + 2]
            _divide(table, weight, left, right, sides)
            below, above = (
                _greatest(values, left, table.n_forget, 1),
                -_greatest(values, right, table.n_forget, -1),
            )
            has_room = (
                min(sides[0, _RETAINED, _ROWS], sides[1, _RETAINED, _ROWS]) >= min_leaf and below > -np.inf
            )
            if has_room and _gain(sides, 0.0) >= _LEAST_SUPPORT * _gain(sides, 1.0):
                middles[node] = below / 2 + above / 2
                _note(pending[n_pending], t.left[node], start, middle, depth + 1)
                _note(pending[n_pending + 1], t.right[node], middle, stop, depth + 1)
                n_pending += 2
                continue
        _note(found[n_found], node, start, stop, depth)
        n_found += 1
    return n_found


@kernel
def _note(entry: Indices, node: int, start: int, stop: int, depth: int) -> None:
    entry[0], entry[1], entry[2], entry[3] = node, start, stop, depth


@kernel
def _tally(table: Table, weight: Floats, rows: Indices, sums: Floats) -> None:
    """Sum the labels, the weight and the number of the retained rows, and of the forget rows."""
    for slot in range(sums.shape[1]):
        sums[_RETAINED, slot] = sums[_FORGET, slot] = 0.0
    for row in rows:
        group, share = int(row < table.n_forget), weight[table.slots[row, 0]] * table.weights[row]
        sums[group, _WEIGHT] += share
        sums[group, _ROWS] += 1
        for k in range(table.slots.shape[1]):
            sums[group, table.slots[row, k]] += share * table.amounts[row, k]


@kernel
def _divide(table: Table, weight: Floats, left: Indices, right: Indices, sides: Floats) -> None:
    """Turn a node's tally, in `sides[0]`, into those of its sides. The larger is what the smaller leaves."""
    _tally(table, weight, left if len(left) < len(right) else right, sides[1])
    for group in range(2):
        for slot in range(sides.shape[2]):
            smaller, larger = sides[1, group, slot], sides[0, group, slot] - sides[1, group, slot]
            sides[0, group, slot] = smaller if len(left) < len(right) else larger
            sides[1, group, slot] = larger if len(left) < len(right) else smaller


@kernel
def _greatest(values: NDArray[np.float32], rows: Indices, n_forget: int, sign: int) -> float:
    """Return the greatest value times `sign` among those of `rows` that are retained."""
    greatest = -np.inf
    for row in rows:
        if sign * values[np.uint32(row)] > greatest and row >= n_forget:
            greatest = sign * values[row]
    return greatest


@kernel
def _gain(sides: Floats, forget_weight: float) -> float:
    """Return the squared error that a split explains, from the tallies of its sides."""
    left = sides[0, _RETAINED, _WEIGHT] + forget_weight * sides[0, _FORGET, _WEIGHT]
    right = sides[1, _RETAINED, _WEIGHT] + forget_weight * sides[1, _FORGET, _WEIGHT]
    contrast = 0.0
    for slot in range(sides.shape[2] - 2):
        step = (sides[0, _RETAINED, slot] + forget_weight * sides[0, _FORGET, slot]) / left
        step -= (sides[1, _RETAINED, slot] + forget_weight * sides[1, _FORGET, slot]) / right
        contrast += step * step
    return float(contrast * left * right / (left + right))
