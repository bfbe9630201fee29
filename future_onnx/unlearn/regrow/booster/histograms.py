"""Grows one tree from histograms of gradients, best split first, as LightGBM does.

Where only depth limits a tree, that gives XGBoost's too.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from future_onnx.kernels import kernel
from future_onnx.trees.ensemble import Flags, Floats, Indices
from future_onnx.unlearn.regrow.booster.bins import Bins

NO_GAPS = -1  # in place of a side for NaN, where the node's rows had none


class Rules(NamedTuple):
    max_depth: int
    max_leaves: int
    min_rows: float  # in a leaf
    counts_by_curvature: bool  # as LightGBM, which gives a child its share of the parent's rows by curvature
    min_curvature: float
    min_gain: float
    damping: float
    may_meet: Flags  # (columns, columns) on one path


class Tree(NamedTuple):
    """(nodes,) arrays, in the order of growth. A leaf keeps the best split that was found for it."""

    left: Indices  # 0 at a leaf; the right child comes next
    bin: Indices  # the last that goes left
    column: Indices
    missing_left: Indices
    gain: Floats
    depth: Indices
    start: Indices  # of its rows in `Scratch.rows`
    size: Indices


class Scratch(NamedTuple):
    rows: NDArray[np.uint32]
    spare: NDArray[np.uint32]
    histograms: Floats  # (leaves, bins, 3) gradient, curvature and rows
    slot: Indices  # (nodes,) of each leaf's histogram
    allowed: Flags  # (nodes, columns)


class Grower:
    """Holds the memory for one tree after another, on the first `n_rows` rows."""

    def __init__(self, bins: Bins, rules: Rules, n_rows: int) -> None:
        self._bins, self._rules, n_nodes = bins, rules, 2 * rules.max_leaves - 1
        rows, spare = np.empty((2, n_rows), np.uint32)
        histograms = np.empty((rules.max_leaves, len(bins.cuts), 3))
        allowed = np.ones((n_nodes, len(bins.features)), bool)
        self._scratch = Scratch(rows, spare, histograms, np.zeros(n_nodes, np.int32), allowed)

    def grow(self, gradient: Floats, curvature: Floats) -> tuple[Tree, Indices]:
        """Return the tree, and the (rows,) leaves."""
        s = self._scratch
        tree = Tree._make(
            np.zeros(len(s.slot), float if name == "gain" else np.int32) for name in Tree._fields
        )
        leaves = np.empty(len(s.rows), np.int32)
        pull = np.column_stack([gradient, curvature])
        n_nodes = _grow(self._bins, self._rules, pull, s, tree, leaves)
        return Tree._make(array[:n_nodes] for array in tree), leaves


@kernel
def _grow(bins: Bins, rules: Rules, pull: Floats, s: Scratch, t: Tree, leaves: Indices) -> int:
    for row in range(len(s.rows)):
        s.rows[row] = row
    t.size[0], n_nodes = len(s.rows), 1
    _fill(bins, pull, s.rows, s.histograms[0])
    _search(bins, rules, s, t, 0)
    while n_nodes < len(t.left):
        node, gain = -1, rules.min_gain
        for other in range(n_nodes):
            if not t.left[other] and t.gain[other] > gain:
                node, gain = other, t.gain[other]
        if node < 0:
            break
        left, right, n_left = n_nodes, n_nodes + 1, _partition(bins, s, t, node)
        t.left[node], n_nodes = left, n_nodes + 2
        t.start[left], t.start[right] = t.start[node], t.start[node] + n_left
        t.size[left], t.size[right] = n_left, t.size[node] - n_left
        t.depth[left] = t.depth[right] = t.depth[node] + 1
        if t.depth[left] == rules.max_depth:
            continue
        # The larger child's histogram is its parent's less its sibling's.
        small, large = (left, right) if t.size[left] < t.size[right] else (right, left)
        s.slot[small], s.slot[large] = n_nodes // 2, s.slot[node]
        part, rest = s.histograms[s.slot[small]], s.histograms[s.slot[large]]
        _fill(bins, pull, s.rows[t.start[small] : t.start[small] + t.size[small]], part)
        for at in range(len(part)):
            for k in range(3):
                rest[at, k] -= part[at, k]
        for child in range(left, n_nodes):
            for column in range(len(bins.features)):
                s.allowed[child, column] = s.allowed[node, column] & rules.may_meet[t.column[node], column]
            _search(bins, rules, s, t, child)
    for node in range(n_nodes):
        for i in range(t.start[node], t.start[node] + t.size[node] * (not t.left[node])):
            leaves[s.rows[i]] = node
    return n_nodes


@kernel
def _fill(bins: Bins, pull: Floats, rows: NDArray[np.uint32], histogram: Floats) -> None:
    for at in range(len(histogram)):
        histogram[at, 0] = histogram[at, 1] = histogram[at, 2] = 0.0
    for row in rows:
        gradient, curvature = pull[row, 0], pull[row, 1]
        for column in range(len(bins.features)):
            place = np.uint32(bins.offsets[column] + bins.codes[row, column])
            histogram[place, 0] += gradient
            histogram[place, 1] += curvature
            histogram[place, 2] += 1.0


@kernel
def _search(bins: Bins, rules: Rules, s: Scratch, t: Tree, node: int) -> None:
    """Give the node its best split, trying NaN on each side if it has any."""
    histogram, n_rows, gradient, curvature = s.histograms[s.slot[node]], t.size[node], 0.0, 0.0
    for at in range(bins.offsets[1]):
        gradient, curvature = gradient + histogram[at, 0], curvature + histogram[at, 1]
    whole = gradient**2 / (curvature + rules.damping)
    best, least = whole, rules.min_curvature
    if rules.counts_by_curvature:
        least = max(least, rules.min_rows * curvature / n_rows)
    fewest = 1.0 if rules.counts_by_curvature else rules.min_rows
    for column in range(len(bins.features) * (n_rows >= 2 * rules.min_rows)):
        first, gaps = np.uint32(bins.offsets[column]), np.uint32(bins.offsets[column + 1] - 1)
        has_gaps = histogram[gaps, 2] > 0
        for side in range((1 + has_gaps) * s.allowed[node, column]):
            g, h, n = side * histogram[gaps, 0], side * histogram[gaps, 1], side * histogram[gaps, 2]
            for cut in range(first, gaps):
                if not histogram[cut, 2]:
                    continue
                g, h, n = g + histogram[cut, 0], h + histogram[cut, 1], n + histogram[cut, 2]
                if min(n, n_rows - n) >= fewest and min(h, curvature - h) >= least:
                    left, right = h + rules.damping, curvature - h + rules.damping
                    scaled = g**2 * right + (gradient - g) ** 2 * left  # to spare most cuts a division
                    if scaled > best * left * right:
                        best = scaled / (left * right)
                        t.column[node], t.bin[node] = column, cut
                        t.missing_left[node] = side if has_gaps else NO_GAPS
    t.gain[node] = best - whole


@kernel
def _partition(bins: Bins, s: Scratch, t: Tree, node: int) -> int:
    """Put the node's rows that go left first, each side in its old order, and return their number."""
    rows, column = s.rows[t.start[node] : t.start[node] + t.size[node]], np.uint32(t.column[node])
    last = t.bin[node] - bins.offsets[column]
    gaps = bins.offsets[column + 1] - 1 - bins.offsets[column] if t.missing_left[node] == 1 else -1
    n_left = n_right = 0
    for row in rows:
        code = bins.codes[row, column]
        goes_left = (code <= last) | (code == gaps)
        rows[n_left] = s.spare[n_right] = row
        n_left, n_right = n_left + goes_left, n_right + 1 - goes_left
    for i in range(n_right):
        rows[n_left + i] = s.spare[i]
    return n_left
