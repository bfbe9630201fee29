"""Follows the forget rows down a tree, to the splits that stay and the branches that are grown again."""

from typing import NamedTuple

import numpy as np

from future_onnx.kernels import kernel
from future_onnx.trees.ensemble import Ensemble, Flags, Floats, Indices
from future_onnx.trees.structure import spans
from future_onnx.unlearn.regrow.forest.cart import partition
from future_onnx.unlearn.regrow.forest.growing import Growth, Sites
from future_onnx.unlearn.regrow.forest.table import Table

_LEAST_SUPPORT = 0.5  # a split that keeps less of its gain without the forget rows was chosen for them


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
        recipe.rules.min_leaf, largest, rows, pending, np.empty((2, 2, table.n_slots + 1)), np.empty((2, 3)),
        found, middles,
    )  # fmt: skip
    nodes, starts, stops, depths = np.ascontiguousarray(found[:n_found].T)
    rows, owner = rows[spans(starts, stops - starts)], np.repeat(np.arange(n_found), stops - starts)
    retained = rows >= table.n_forget
    return Sites(tree, nodes, depths, rows[retained], owner[retained].astype(np.int32))


@kernel
def _descend(
    t: _Tree, table: Table, weight: Floats, min_leaf: int, largest: int, rows: Indices, pending: Indices,
    sums: Floats, sides: Floats, found: Indices, middles: Floats,
) -> int:  # fmt: skip
    """Fill `found` with the (node, start, stop, depth) of each site, and return their number."""
    n_pending, n_found = 1, 0
    while n_pending:
        n_pending -= 1
        node, start, stop, depth = pending[n_pending]
        stays, middle = t.left[node] >= 0 and stop - start > largest, start
        if stays:
            values = table.values[t.feature[node]]
            middle += partition(rows[start:stop], values, t.cut[node], t.missing_left[node])
            for side in range(2):
                own = rows[middle:stop] if side else rows[start:middle]
                _tally(table, weight, own, values, 1.0 - 2 * side, sums[side], sides[side])
            stays = min(sides[0, 0], sides[1, 0]) >= min_leaf and sides[0, 2] > -np.inf
            stays = stays and _gain(sums, 0.0) >= _LEAST_SUPPORT * _gain(sums, 1.0)
        if not stays:
            site, n_found = found[n_found], n_found + 1
            site[0], site[1], site[2], site[3] = node, start, stop, depth
            continue
        middles[node] = sides[0, 2] / 2 - sides[1, 2] / 2
        for side in range(2):
            if sides[side, 1]:
                child, n_pending = pending[n_pending], n_pending + 1
                child[0], child[3] = t.right[node] if side else t.left[node], depth + 1
                child[1], child[2] = (middle, stop) if side else (start, middle)
    return n_found


@kernel
def _tally(
    table: Table, weight: Floats, rows: Indices, values: Floats, sign: float, sums: Floats, side: Floats
) -> None:
    """Sum the labels, then the weight, of the retained rows and of the forget rows.

    `side` gets the number of each, and the greatest retained value times `sign`.
    """
    for slot in range(sums.shape[1]):
        sums[0, slot] = sums[1, slot] = 0.0
    n_forget, nearest = 0, -np.inf
    for row in rows:
        group, share = int(row < table.n_forget), weight[table.slots[row, 0]] * table.weights[row]
        n_forget += group
        sums[group, table.n_slots] += share
        for k in range(table.slots.shape[1]):
            sums[group, table.slots[row, k]] += share * table.amounts[row, k]
        if not group and sign * values[row] > nearest:
            nearest = sign * values[row]
    side[0], side[1], side[2] = len(rows) - n_forget, n_forget, nearest


@kernel
def _gain(sums: Floats, forget_weight: float) -> float:
    """Return the squared error that a split explains, from its (sides, groups, slots + 1) sums."""
    left = sums[0, 0, -1] + forget_weight * sums[0, 1, -1]
    right = sums[1, 0, -1] + forget_weight * sums[1, 1, -1]
    contrast = 0.0
    for slot in range(sums.shape[2] - 1):
        step = (sums[0, 0, slot] + forget_weight * sums[0, 1, slot]) / left
        step -= (sums[1, 0, slot] + forget_weight * sums[1, 1, slot]) / right
        contrast += step * step
    return float(contrast * left * right / (left + right))
