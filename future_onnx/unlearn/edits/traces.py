"""Removes what the kept trees' shape and thresholds say outright about the forget rows."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from future_onnx.trees.ensemble import Ensemble, Flags, Split
from future_onnx.trees.routing import route
from future_onnx.trees.sweeps import count, sum_down
from future_onnx.unlearn.edits.extremes import hide_extremes
from future_onnx.unlearn.edits.literals import drop_own_categories, move_bin_edges
from future_onnx.unlearn.edits.pruning import drop, drop_closed, siblings
from future_onnx.unlearn.recipe.shape import has_random_cuts, is_binned, is_symmetric
from future_onnx.unlearn.rows.counts import NodeCounts

_CROWDED_SHARE = 0.8  # a branch this full of forget rows was grown for them ...
_CROWDED_ROWS = 20  # ... if they are too many for that to be chance


def remove(counts: NodeCounts, edited: Ensemble, complete: bool) -> Ensemble:
    """Remove the traces that the evidence allows. A branch that a sample misses is not an empty branch."""
    e, retain = counts.ensemble, counts.retain
    has_most = bool(retain) and counts.coverage.is_most
    if retain and (is_binned(e) or has_most or retain.is_table or e.split.max() == Split.BELOW):
        edited = move_bin_edges(edited, counts.forget.rows, retain.features)
        # A random cut owes nothing to the rows next to it. Only forests, which have no base, draw them.
        are_drawn = has_random_cuts(e) and not e.base.any()
        if counts.margins and has_most and not are_drawn:
            edited = recentre(counts, edited)
    edited = _prune(counts, edited) if complete else hide_extremes(counts, edited)
    if not (np.array_equal(edited.threshold, e.threshold) or is_symmetric(e)):
        edited = drop_closed(e, edited, np.vstack([counts.forget.rows, counts.anchors.rows]))
    if retain and (complete or retain.is_table):
        edited = drop_own_categories(edited, counts.forget.rows, retain)
    return edited


def recentre(counts: NodeCounts, edited: Ensemble) -> Ensemble:
    """Move each threshold that a forget row defined to the middle of its node's gap between retained rows."""
    e, margins = counts.ensemble, counts.margins
    assert margins is not None
    nodes = np.flatnonzero(margins.defined())
    below, above = margins.retained_reach[e.left[nodes]], -margins.retained_reach[e.right[nodes]]
    has_gap = np.isfinite(below) & np.isfinite(above)
    nodes, below, above = nodes[has_gap], below[has_gap], above[has_gap]
    cuts = below / 2 + above / 2
    # Two retained values can be too close for the file's precision to part them anywhere else.
    rounded = edited.with_cuts(nodes, cuts).cut[nodes]
    parts = (below <= rounded) & (rounded < above)
    return edited.with_cuts(nodes[parts], cuts[parts])


def drop_crowded(counts: NodeCounts, edited: Ensemble) -> Ensemble:
    """Delete a forest's branches that a sample, or the file's counts, show to hold little but forget rows."""
    e, n_forget = counts.ensemble, counts.forget_count
    if e.count is not None and e.weight is not None:  # The weight at a root is that of all the rows.
        drawn = n_forget * min(1.0, e.count[e.roots[0]] / e.weight[e.roots[0]])
        crowded = drawn > _CROWDED_SHARE * e.count
    elif counts.retain:
        expected = n_forget * len(counts.retain) / len(counts.forget)
        crowded = (expected >= _CROWDED_ROWS / 2) & (counts.retained_count < expected / 20)
    else:
        return edited
    return drop(edited, _highest(counts, crowded & (n_forget >= _CROWDED_ROWS)))


def drop_emptied(counts: NodeCounts, edited: Ensemble) -> Ensemble:
    """Delete the branches that moved thresholds have left without a row. All retained rows must be given."""
    assert counts.retain is not None
    rows = counts.retain.features
    below_move = sum_down(edited, 1.0 * (edited.threshold != counts.ensemble.threshold)) > 0
    is_empty = below_move & (counts.retained_count > 0) & (edited.depth >= 0)
    for batch in np.array_split(rows, -(-len(rows) // len(counts.anchors))):
        # Each batch clears most of the trees that are left.
        if len(trees := np.unique(edited.tree[is_empty]).astype(np.intp)):
            is_empty &= count(edited, route(edited.only(trees), batch)) == 0
    return drop(edited, np.flatnonzero(is_empty & ~is_empty[edited.parent]))


def _prune(counts: NodeCounts, edited: Ensemble) -> Ensemble:
    """Delete the branches that the retained rows, all given, have no use for."""
    e, forgotten, kept = counts.ensemble, counts.forget_count, counts.retained_count
    allowance = (1 - _CROWDED_SHARE) * (1 - len(counts.forget) / counts.n_given)
    crowded = (kept < allowance * (kept + forgotten)) & (forgotten >= _CROWDED_ROWS)
    emptied = (kept == 0) & (forgotten > 0)
    if is_symmetric(e):  # Such trees keep their shape, and hold 0 where no row goes.
        return drop(replace(edited, value=edited.value * ~emptied[:, None]), _highest(counts, crowded))
    return drop(
        edited, np.r_[np.flatnonzero(emptied & ~emptied[e.parent]), _highest(counts, crowded & ~emptied)]
    )


def _highest(counts: NodeCounts, marked: Flags) -> NDArray[np.integer]:
    """Return the marked nodes whose sibling is not, and has retained rows if any are known."""
    e = counts.ensemble
    nodes = np.flatnonzero(marked & (e.depth > 0))
    others = siblings(e, nodes)
    return nodes[~marked[others] & ((counts.retained_count[others] > 0) | (counts.retain is None))]
