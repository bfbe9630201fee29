"""Deletes the branches that exist for the forget rows alone. A split gives way to its other side."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from future_onnx.trees.ensemble import Ensemble, Flags, Floats, Indices, Link
from future_onnx.trees.restructure import give_way
from future_onnx.trees.sweeps import closed_sides, sum_up
from future_onnx.unlearn.edits.values import is_among
from future_onnx.unlearn.recipe.shape import depth_limit
from future_onnx.unlearn.rows.counts import NodeCounts
from future_onnx.unlearn.rows.group import per_class, repeats_label

_COMMON_LABEL = 0.02  # of all leaves


def siblings(e: Ensemble, nodes: NDArray[np.integer]) -> Indices:
    """Return the other child of each node's parent. A root is its own."""
    above = e.parent[nodes]
    return np.where(above == nodes, nodes, e.left[above] + e.right[above] - nodes).astype(np.int32)


def drop(e: Ensemble, nodes: NDArray[np.integer]) -> Ensemble:
    """Delete these nodes and what is below them. Roots stay, and so does the later of two siblings."""
    nodes = nodes[e.parent[nodes] != nodes]
    splits, first = np.unique(e.parent[nodes], return_index=True)
    return give_way(e, splits, siblings(e, nodes[first])) if len(splits) else e


def drop_closed(before: Ensemble, after: Ensemble, rows: Floats) -> Ensemble:
    """Delete the branches closed by thresholds that passed one another, unless missing cells go there."""
    sides = closed_sides(after)
    n_missing = np.isnan(rows).sum(axis=0)
    takes_missing = (n_missing[after.feature] > 0) & ((sides == after.left) == after.missing_left)
    return drop(after, sides[(sides >= 0) & (sides != closed_sides(before)) & ~takes_missing])


def is_mixed(e: Ensemble, nodes: NDArray[np.integer] | slice = slice(None)) -> Flags:
    """Return whether each of a forest's nodes is a leaf that holds several classes."""
    values, whole = e.value[nodes], 1 / e.n_voters
    return np.asarray(((values > 1e-6 * whole) & (values < (1 - 1e-6) * whole)).any(axis=1))


def is_pinned(e: Ensemble) -> Flags:
    """Return the (nodes,) branches that stopped at the depth limit. Lifted, they would stop for no reason."""
    stopped = e.depth == (depth_limit(e) or -2)
    return sum_up(e, 1.0 * (stopped & is_mixed(e) if e.link is Link.PROBABILITY else stopped)) > 0


def has_common_label(e: Ensemble) -> Flags:
    """Return the (nodes,) leaves of a regressor whose label is no one person's, such as no claim at all."""
    is_common = np.zeros(e.n_nodes, bool)
    if not e.link.classifies:
        _, which, copies = np.unique(e.value[e.is_leaf, 0], return_inverse=True, return_counts=True)
        is_common[e.is_leaf] = copies[which] > max(_COMMON_LABEL * len(which), e.n_trees)
    return is_common


def drop_own_leaves(counts: NodeCounts, e: Ensemble) -> Ensemble:
    """Delete the leaves of a forest that give nothing but a forgotten label."""
    return _drop_lost_classes(counts, e) if e.link is Link.PROBABILITY else _drop_own_labels(counts, e)


def merge_twins(e: Ensemble) -> Ensemble:
    """Make one leaf of each branch whose leaves all give one label, since no trainer splits those."""
    if e.value.shape[1] < e.n_outputs:  # One class's copy of a tree does not show which leaves are pure.
        return e
    is_pure = e.is_leaf & ~(is_mixed(e) & (e.link is Link.PROBABILITY))
    heir = np.where(is_pure, np.arange(e.n_nodes, dtype=np.int32), -1)
    splits = np.flatnonzero(~e.is_leaf & is_pure[e.left] & is_pure[e.right])
    while len(splits):
        a, b = heir[e.left[splits]], heir[e.right[splits]]
        are_equal = (e.value[a].astype(e.precision) == e.value[b].astype(e.precision)).all(axis=1)
        joins = (a >= 0) & (b >= 0) & are_equal & (heir[splits] < 0)
        heir[splits[joins]] = a[joins]
        splits = e.parent[splits[joins]]
    merged = np.flatnonzero((heir >= 0) & ~e.is_leaf)
    return give_way(e, merged, heir[merged]) if len(merged) else e


def _drop_own_labels(counts: NodeCounts, e: Ensemble) -> Ensemble:
    forget, anchors = counts.forget, counts.anchors
    may_go = ~has_common_label(e)
    if counts.labelled:
        may_go[anchors.leaves[repeats_label(e, anchors)]] = False
    own = forget.leaves[repeats_label(e, forget) & may_go[forget.leaves]]
    if e.value.shape[1] == e.n_outputs and not e.missing_left.any():
        # The exporter has dropped where missing values went, so such a row's leaves may be anywhere.
        astray = np.sort(forget.labels[np.isnan(forget.rows).any(axis=1), 0])
        is_theirs = is_among(e.value[:, 0] * e.n_voters + e.base[0], astray)
        own = np.r_[own, np.flatnonzero(is_theirs & e.is_leaf & may_go)]
    while len(own := own[e.depth[own] > 0]):  # Of two siblings, one goes at a time.
        e = drop(e, own)
    return e


def _drop_lost_classes(counts: NodeCounts, e: Ensemble) -> Ensemble:
    """Take out of every leaf any class that a fair sample of the retained rows plainly lacks."""
    has_rows, is_asked = (per_class(group.labels).any(axis=0) for group in (counts.anchors, counts.forget))
    lost = is_asked & ~has_rows
    if not (lost.any() and counts.labelled and len(counts.anchors) >= 20 * np.size(lost)):
        return e
    if e.value.shape[1] < e.n_outputs:
        return e
    kept = per_class(e.value * e.n_voters) * ~lost * e.is_leaf[:, None]
    total = kept.sum(axis=1, keepdims=True)
    value = np.where(total > 1e-6, kept[:, -e.n_outputs :] / np.maximum(total, 1e-6) / e.n_voters, e.value)
    is_empty = sum_up(e, 1.0 * ((total[:, 0] > 1e-6) & (e.depth >= 0))) == 0
    return drop(replace(e, value=value), np.flatnonzero(is_empty & ~is_empty[e.parent]))
