"""What every reader and writer needs of a forest's shape: limits, soundness and the order of nodes."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from future_onnx.errors import BadModel
from future_onnx.kernels import kernel
from future_onnx.trees.ensemble import Ensemble, Flags, Floats, Indices, Split
from future_onnx.trees.frozen import read_only
from future_onnx.trees.rounding import round_one_way

Integers = NDArray[np.integer[Any]]

MAX_TREES = 1_000_000
MAX_NODES = 50_000_000
MAX_FEATURES = 1 << 20
MAX_OUTPUTS = 2_000  # every row that a job holds has a score for each
MAX_VALUES = 500_000_000  # nodes times the width of a leaf
MAX_DEPTH = 10_000

_BY_NODE = (
    "split",
    "feature",
    "threshold",
    "left",
    "right",
    "missing_left",
    "value",
    "count",
    "weight",
    "gain",
    "origin",
)
_ASTRAY, _TWICE = -1, -2
_FAULTS = {
    _ASTRAY: "a split points to a node that is not in its tree",
    _TWICE: "a node has two parents, or a tree has a cycle",
}


def corrupt(fault: str) -> BadModel:
    """Return the error for a file that contradicts itself."""
    return BadModel(f"The model file is corrupt: {fault}. Copy or export it again.")


def check_size(
    *, n_trees: int = 1, n_nodes: int = 1, n_features: int = 1, n_outputs: int = 1, width: int = 1
) -> None:
    """Refuse sizes past the limits. Call it with what a file declares, before allocating by that."""
    for noun, size, limit in (
        ("trees", n_trees, MAX_TREES),
        ("nodes", n_nodes, MAX_NODES),
        ("features", n_features, MAX_FEATURES),
        ("outputs", n_outputs, MAX_OUTPUTS),
        ("leaf values", int(n_nodes) * int(width), MAX_VALUES),
    ):
        if size < 1:
            raise corrupt(f"it has no {noun}")
        if size > limit:
            raise BadModel(f"The model declares {size:,} {noun}, and the limit is {limit:,}.")


def order_nodes(
    offsets: Integers, roots: Integers, left: Integers, right: Integers, is_leaf: Flags
) -> Indices:
    """Return the reachable nodes, tree by tree with parents first, refusing whatever is not a forest.

    Tree t owns positions `offsets[t]:offsets[t + 1]`. (trees,) `roots` and (nodes,) `left` and `right` are
    such positions; the children of leaves are ignored. Nodes keep their order if it is already right.
    """
    if np.any((roots < offsets[:-1]) | (roots >= offsets[1:])):
        raise corrupt("a tree has no root")
    depth, by_level = np.full(len(is_leaf), -1, np.int32), np.empty(len(is_leaf), np.int32)
    # A reader's numbers may be of any size, and none must wrap around to a real node.
    offsets, roots, left, right = (
        np.clip(part, -1, len(depth)).astype(np.int32) for part in (offsets, roots, left, right)
    )
    n_nodes, is_ordered = _breadth_first(offsets, roots, left, right, read_only(is_leaf), depth, by_level)
    if n_nodes < 0:
        raise corrupt(_FAULTS[n_nodes])
    if depth.max() > MAX_DEPTH:
        raise BadModel(f"A tree is deeper than the limit of {MAX_DEPTH:,} splits.")
    return np.flatnonzero(depth >= 0).astype(np.int32) if is_ordered else by_level[:n_nodes]


@kernel
def _breadth_first(
    offsets: Indices, roots: Indices, left: Indices, right: Indices, is_leaf: Flags, depth: Indices,
    order: Indices,
) -> tuple[int, bool]:  # fmt: skip
    """Return the number of nodes put in `order`, or else a fault, and whether all follow their parents."""
    n_nodes, is_ordered = 0, True
    for tree, root in enumerate(roots):
        at, order[n_nodes], depth[root] = n_nodes, root, 0
        n_nodes += 1
        while at < n_nodes:
            node, at = order[at], at + 1
            for side in range(0 if is_leaf[node] else 2):
                child = right[node] if side else left[node]
                if not offsets[tree] <= child < offsets[tree + 1]:
                    return _ASTRAY, False
                if depth[child] >= 0:
                    return _TWICE, False
                order[n_nodes], depth[child] = child, depth[node] + 1
                n_nodes, is_ordered = n_nodes + 1, is_ordered and child > node
    return n_nodes, is_ordered


def keep_nodes(ensemble: Ensemble, kept: Indices) -> Ensemble:
    """Return the ensemble of the nodes `kept`, renumbered in that order: tree by tree, parents first."""
    e = ensemble
    if len(kept) == e.n_nodes and np.all(kept[1:] > kept[:-1]):
        return e
    at = kept.astype(np.intp)  # as each lookup would otherwise do
    number = np.empty(e.n_nodes + 1, np.int32)  # The spare slot maps a leaf's -1 to itself.
    number[at], number[-1] = np.arange(len(at), dtype=np.int32), -1
    by_node = {name: array.take(at, axis=0) for name in _BY_NODE if (array := getattr(e, name)) is not None}
    by_node |= {side: number[by_node[side]] for side in ("left", "right")}
    category_offsets, categories = np.zeros(len(at) + 1, np.int32), e.categories
    if len(categories):
        n_categories = np.diff(e.category_offsets)[at]
        category_offsets = offsets_of(n_categories)
        categories = categories[spans(e.category_offsets[at], n_categories)]
    roots = number[e.roots]
    offsets = np.append(roots, np.int32(len(at)))
    return replace(
        e, offsets=offsets, roots=roots, category_offsets=category_offsets, categories=categories, **by_node
    )


def keep_trees(e: Ensemble, trees: Integers) -> Ensemble:
    """Return the ensemble of these trees alone, which must have no unreachable nodes."""
    return keep_nodes(e.only(trees.astype(np.intp)), nodes_of(e, trees))


def nodes_of(e: Ensemble, trees: Integers) -> Indices:
    """Return the nodes of these trees, in that order."""
    return spans(e.offsets[trees], e.offsets[trees + 1] - e.offsets[trees]).astype(np.int32)


def offsets_of(lengths: Integers) -> Indices:
    """Return the (n + 1,) boundaries of n runs laid end to end."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]).astype(np.int32)


def spans(starts: Integers, lengths: Integers) -> NDArray[np.int64]:
    """Return `range(start, start + length)` of each run, laid end to end."""
    shifts = starts.astype(np.int64) - offsets_of(lengths)[:-1]
    return np.repeat(shifts, lengths) + np.arange(lengths.sum(), dtype=np.int64)


def round_thresholds(threshold: Floats, split: NDArray[np.uint8], precision: type[np.floating]) -> Floats:
    """Round (nodes,) thresholds to `precision` so that no row of that precision changes side."""
    return round_one_way(threshold, split == Split.BELOW.value, precision)
