"""Edits of an ensemble's structure, and what a writer asks about an edit."""

from dataclasses import replace

import numpy as np

from future_onnx.kernels import kernel
from future_onnx.trees.ensemble import Ensemble, Floats, Indices
from future_onnx.trees.structure import Integers, keep_nodes, round_thresholds

_STRUCTURE = ("roots", "left", "right", "split", "feature", "missing_left", "category_offsets", "categories")


def tidy(e: Ensemble) -> Ensemble:
    """Drop unreachable nodes, and lay every tree out depth first, left subtree first."""
    order = np.empty(e.n_nodes, np.int32)
    order = order[: _depth_first(e.roots, e.left, e.right, np.empty(e.n_nodes, np.int32), order)]
    return replace(keep_nodes(e, order), origin=origins(e)[order])


def graft(e: Ensemble, at: Integers, branches: Ensemble) -> Ensemble:
    """Replace the disjoint subtrees at nodes `at` by the trees of `branches`, in order. The result is tidy.

    Branches hold thresholds and leaves only. Their thresholds take the precision and comparison of `e`.
    """
    if len(at) != branches.n_trees or len(branches.categories):
        raise ValueError("each node needs one branch, of thresholds and leaves")
    new, n_old = _comparing_as(e, branches), e.n_nodes
    successor = _unchanged(e)
    successor[at] = new.roots + n_old
    pool = replace(
        e,
        roots=successor[e.roots],
        split=np.r_[e.split, new.split],
        feature=np.r_[e.feature, new.feature * new.has_threshold].astype(np.int32),
        threshold=np.r_[e.threshold, np.where(new.has_threshold, new.threshold, 0)],
        left=np.r_[successor[e.left], np.where(new.is_leaf, -1, new.left + n_old)].astype(np.int32),
        right=np.r_[successor[e.right], np.where(new.is_leaf, -1, new.right + n_old)].astype(np.int32),
        missing_left=np.r_[e.missing_left, new.missing_left & new.has_threshold],
        category_offsets=np.pad(e.category_offsets, (0, new.n_nodes), "edge"),
        value=np.vstack([e.value, np.where(new.is_leaf[:, None], new.value, 0)]),
        count=None,
        weight=None,
        gain=None,
        origin=np.pad(origins(e), (0, new.n_nodes), constant_values=-1),
    )
    return tidy(pool)


def give_way(e: Ensemble, splits: Integers, heirs: Integers) -> Ensemble:
    """Replace each split by its heir, a descendant that may give way in turn. Nodes keep their numbers."""
    successor = _unchanged(e)
    successor[splits] = heirs
    while np.any((further := successor[successor[splits]]) != successor[splits]):
        successor[splits] = further
    return replace(e, roots=successor[e.roots], left=successor[e.left], right=successor[e.right])


def with_base(e: Ensemble, base: Floats) -> Ensemble:
    """Return the same scores on this base, with the rest in the first trees, or in all of a forest's."""
    is_first = np.full(e.n_trees, e.averaged)
    is_first[np.unique(e.first_output, return_index=True)[1]] = True
    share = (e.base - base) / (e.n_voters if e.averaged else 1)
    leaves, value = np.flatnonzero(e.is_leaf & is_first[e.tree]), e.value.copy()
    value[leaves] += share[e.first_output[e.tree[leaves], None] + np.arange(value.shape[1])]
    return replace(e, value=value, base=base)


def origins(e: Ensemble) -> Indices:
    """Return the (nodes,) number that each node had as read, and -1 at new ones."""
    return np.arange(e.n_nodes, dtype=np.int32) if e.origin is None else e.origin


def is_restructured(original: Ensemble, edit: Ensemble) -> bool:
    """Tell whether an edit changes more than thresholds, leaf values and the base."""
    return not all(np.array_equal(getattr(original, name), getattr(edit, name)) for name in _STRUCTURE)


def check_edit(original: Ensemble, edit: Ensemble) -> None:
    """Raise ValueError unless `edit` can be written in place of `original`."""
    if edit.origin is None and edit.n_nodes != original.n_nodes:
        raise ValueError("an edit must keep the nodes that were read, or give their origin")
    frames = [(e.link, e.n_outputs, e.value.shape[1], e.first_output.tolist()) for e in (original, edit)]
    if frames[0] != frames[1]:
        raise ValueError("an edit must keep the ensemble's trees, outputs and link")
    if np.isnan(edit.threshold).any() or not (np.isfinite(edit.value).all() and np.isfinite(edit.base).all()):
        raise ValueError("an edit must hold numbers")
    if edit.feature.min() < 0 or edit.feature.max() >= original.n_features:
        raise ValueError("an edit must split on features that its trees can read")


@kernel
def _depth_first(roots: Indices, left: Indices, right: Indices, pending: Indices, order: Indices) -> int:
    n_nodes = 0
    for root in roots:
        pending[0], n_pending = root, 1
        while n_pending:
            n_pending -= 1
            node = pending[n_pending]
            while node >= 0:
                order[n_nodes], pending[n_pending] = node, right[node]
                n_nodes, n_pending, node = n_nodes + 1, n_pending + (left[node] >= 0), left[node]
    return n_nodes


def _unchanged(e: Ensemble) -> Indices:
    """Map each node to itself. The spare slot does the same for a leaf's -1."""
    return np.append(np.arange(e.n_nodes, dtype=np.int32), np.int32(-1))


def _comparing_as(e: Ensemble, branches: Ensemble) -> Ensemble:
    """A trainer has one comparison, so the other would mark the new nodes."""
    threshold = round_thresholds(branches.threshold, branches.split, e.precision)
    new = replace(branches, threshold=threshold, precision=e.precision)
    comparisons = np.flatnonzero(np.bincount(e.split[e.has_threshold]))
    if len(comparisons) != 1:
        return new
    odd = np.flatnonzero(new.has_threshold & (new.split != comparisons[0]))
    split = new.split.copy()
    split[odd] = comparisons[0]
    return replace(new, split=split).with_cuts(odd, new.cut[odd])
