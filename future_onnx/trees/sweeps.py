"""Passes over every tree's nodes. Parents precede their children, so each is one loop."""

import numpy as np
from numpy.typing import NDArray

from future_onnx.kernels import in_parallel, kernel
from future_onnx.trees.ensemble import Ensemble, Flags, Floats, Indices
from future_onnx.trees.routing import Tests, goes_left, sum_rows, tests_of


def sum_up(ensemble: Ensemble, amounts: Floats) -> Floats:
    """Add to each node's amounts those of all nodes below it, in place."""
    return _sweep(ensemble, amounts, upward=True)


def sum_down(ensemble: Ensemble, amounts: Floats) -> Floats:
    """Add to each node's amounts those of all nodes above it, in place."""
    return _sweep(ensemble, amounts, upward=False)


def tally(ensemble: Ensemble, leaves: Indices, amounts: Floats) -> Floats:
    """Return the (nodes, width) sums of (rows, outputs) `amounts` over the rows that pass each node."""
    return sum_up(ensemble, sum_rows(ensemble, leaves, amounts))


def count(ensemble: Ensemble, leaves: Indices) -> Floats:
    """Return how many rows pass each node, given their (trees, rows) leaves."""
    counts = sum_rows(
        ensemble, leaves, np.ones((leaves.shape[1], ensemble.n_outputs)), np.zeros((ensemble.n_nodes, 1))
    )
    return sum_up(ensemble, counts)[:, 0]


def shrunk_mean(ensemble: Ensemble, total: Floats, weight: Floats, strength: float) -> Floats:
    """Return `total / weight` at each node, as if its parent's result had also been seen `strength` times."""
    mean, trust = total.reshape(len(total), -1).copy(), weight.reshape(len(weight), -1)
    trust = np.ascontiguousarray(np.broadcast_to(trust, mean.shape))
    in_parallel(_shrink, ensemble.n_trees, ensemble.offsets, ensemble.parent, mean, trust, float(strength))
    return mean.reshape(total.shape)


def descend(e: Ensemble, nodes: Indices, rows: NDArray[np.floating], members: NDArray[np.integer]) -> Indices:
    """Return the leaf that row `members[i]` of (rows, features) reaches from `nodes[i]`."""
    leaves = nodes.astype(np.int32)
    arguments = tests_of(e), e.steps, e.feature, rows, members.astype(np.int32), leaves
    in_parallel(_descend, len(leaves), *arguments, work=8 * len(leaves))
    return leaves


def partings(
    e: Ensemble, before: Indices, after: Indices
) -> tuple[NDArray[np.intp], NDArray[np.intp], Indices]:
    """Return the tree, the row and the last node in common, wherever two (trees, rows) leaves differ."""
    found = np.empty((3, np.count_nonzero(before != after)), np.intp)
    _find_partings(e.parent, before, after, found)
    return found[0], found[1], found[2].astype(np.int32)


def closed_sides(e: Ensemble) -> Indices:
    """Return each split's (nodes,) child that the splits above it let no number reach, or -1."""
    closed = np.full(e.n_nodes, -1, np.int32)
    in_parallel(_find_closed, e.n_nodes, e.parent, e.steps, e.feature, e.cut, e.has_threshold, closed)
    return closed


def _sweep(ensemble: Ensemble, amounts: Floats, *, upward: bool) -> Floats:
    columns = amounts[:, None] if amounts.ndim == 1 else amounts
    in_parallel(_add_along, ensemble.n_trees, ensemble.offsets, ensemble.parent, columns, upward)
    return amounts


@kernel
def _add_along(
    start: int, stop: int, offsets: Indices, parent: Indices, amounts: Floats, upward: bool
) -> None:
    first, last = offsets[start], offsets[stop] - 1
    for step in range(last - first + 1):
        node = last - step if upward else first + step
        source, sink = (node, np.int64(parent[node])) if upward else (np.int64(parent[node]), node)
        if source != sink:
            for k in range(amounts.shape[1]):
                amounts[sink, k] += amounts[source, k]


@kernel
def _shrink(
    start: int, stop: int, offsets: Indices, parent: Indices, total: Floats, weight: Floats, strength: float
) -> None:
    for node in range(offsets[start], offsets[stop]):
        prior = strength if parent[node] != node else 0.0
        for k in range(total.shape[1]):
            total[node, k] = (total[node, k] + prior * total[parent[node], k]) / (
                weight[node, k] + prior + 1e-30
            )


@kernel
def _descend(
    start: int, stop: int, tests: Tests, steps: Indices, feature: Indices, rows: NDArray[np.floating],
    members: Indices, at: Indices,
) -> None:  # fmt: skip
    for i in range(start, stop):
        node = at[i]
        while steps[node, 0] != node:
            node = steps[node, int(goes_left(tests, node, float(rows[members[i], feature[node]])))]
        at[i] = node


@kernel
def _find_partings(parent: Indices, before: Indices, after: Indices, found: NDArray[np.intp]) -> None:
    n_found = 0
    for tree in range(len(before)):
        for row in range(before.shape[1]):
            first, second = before[tree, row], after[tree, row]
            if first != second:
                while first != second:  # Parents come first, so the later node climbs.
                    first, second = min(first, second), parent[max(first, second)]
                found[0, n_found], found[1, n_found], found[2, n_found] = tree, row, first
                n_found += 1


@kernel
def _find_closed(
    start: int, stop: int, parent: Indices, steps: Indices, feature: Indices, cut: Floats,
    has_threshold: Flags, closed: Indices,
) -> None:  # fmt: skip
    for node in range(start, stop):
        below, above = node, parent[node]
        while has_threshold[node] and above != below:
            went_left = steps[above, 1] == below
            is_decided = cut[node] >= cut[above] if went_left else cut[node] <= cut[above]
            if is_decided and feature[above] == feature[node] and has_threshold[above]:
                closed[node] = steps[node, int(not went_left)]
            below, above = above, parent[above]
