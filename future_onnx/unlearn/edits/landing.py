"""Where a threshold may move to, if the file is still to look as its trainer wrote it."""

import numpy as np
from numpy.typing import NDArray

from future_onnx.kernels import in_parallel, kernel
from future_onnx.trees.ensemble import Ensemble, Flags, Floats, Indices
from future_onnx.unlearn import constants
from future_onnx.unlearn.recipe.shape import has_random_cuts, is_binned, is_cart


def land(before: Ensemble, after: Ensemble, rows: Floats, random: np.random.Generator) -> Ensemble:
    """Return `after` with each moved threshold on one that the file has, short of closing any branch.

    Repeats would show among thresholds that occur once, so that share of them lands between two instead.
    """
    is_whole = (np.nan_to_num(rows, posinf=0, neginf=0) % 1 == 0).all(axis=0)[before.feature]
    is_live = before.has_threshold & (before.depth >= 0)
    (low, high), cut = _room(before, is_whole, is_live), before.cut.copy()
    moves = after.cut != cut
    # A move between two leaves is the cheapest, but a row's memory lies all along its path. Were they all
    # taken, the row would stand out by always lying next to a leaf that suits it better.
    moves &= ~(before.is_leaf[before.left] & before.is_leaf[before.right]) | (
        random.random(len(cut)) < constants.LAST_SPLIT_SHARE
    )
    are_random, are_edges = has_random_cuts(before), is_binned(before) or not is_cart(before)
    for nodes in before.thresholds_by_feature.values():
        nodes = nodes[before.depth[nodes] >= 0]
        (cuts, copies), n_nodes, nodes = (
            np.unique(cut[nodes], return_counts=True),
            len(nodes),
            nodes[moves[nodes]],
        )
        is_new = are_random | ((random.random(len(nodes)) * n_nodes < np.sum(copies == 1)) & (not are_edges))
        first = np.searchsorted(cuts, low[nodes], "right")
        last = np.searchsorted(cuts, high[nodes]) - 1 - is_new
        nodes, first, last, is_new = (array[first <= last] for array in (nodes, first, last, is_new))
        wanted = after.cut[nodes]
        beyond = np.searchsorted(cuts, wanted), np.searchsorted(cuts, wanted, "right") - 1
        at = np.clip(np.where(wanted > cut[nodes], *beyond), first, last)
        step = random.random(len(at)) * np.nan_to_num(cuts[at + is_new] - cuts[at], posinf=0)
        cut[nodes] = cuts[at] + np.where(is_whole[nodes] & (not are_random), np.floor(2 * step) / 2, step)
    moved = np.flatnonzero(is_moved := is_live & (cut != before.cut) & ~np.isnan(cut))
    # Two splits on one path may have moved into the same room.
    low, high = _room(before.with_cuts(moved, cut[moved]), is_whole, is_moved)
    moved = moved[(low[moved] < cut[moved]) & (cut[moved] < high[moved])]
    return before.with_cuts(moved, cut[moved])


def _room(e: Ensemble, is_whole: Flags, is_live: Flags) -> tuple[Floats, Floats]:
    """Return (nodes,) bounds, strictly within which a cut leaves a value on each side of each live split."""
    low, high = np.full(e.n_nodes, -np.inf), np.full(e.n_nodes, np.inf)
    in_parallel(_meet, e.n_trees, e.offsets, e.parent, e.left, e.feature, e.cut, is_live, low, high)
    return np.where(is_whole, np.floor(low) + 1, low), np.where(is_whole, np.ceil(high) - 1, high)


@kernel
def _meet(
    start: int, stop: int, offsets: Indices, parent: Indices, left: Indices, feature: Indices, cut: Floats,
    is_live: NDArray[np.bool_], low: Floats, high: Floats,
) -> None:  # fmt: skip
    """Bound each split by those above and below it that test the same feature."""
    for node in range(offsets[start], offsets[stop]):
        child = node
        while is_live[node] and parent[child] != child:
            split = parent[child]
            if is_live[split] and feature[split] == feature[node]:
                lower, upper = (node, np.int64(split)) if left[split] == child else (np.int64(split), node)
                high[lower], low[upper] = min(high[lower], cut[upper]), max(low[upper], cut[lower])
            child = split
