"""Passes over every tree's nodes. Parents precede their children, so each is one loop."""

import numpy as np

from converters.ensemble import Ensemble, Floats, Indices
from converters.kernels import in_parallel, kernel
from converters.routing import sum_rows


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
