"""Monotone constraints, read from the trees and restored after an edit.

A tree rises with a feature if each leaf is at most every leaf that borders it from above on that feature.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from future_onnx.kernels import kernel
from future_onnx.trees.ensemble import Ensemble, Flags, Floats, Indices
from future_onnx.trees.sweeps import sum_down

_FEWEST_SPLITS = 20  # on a feature, for their order not to be chance


@dataclass(frozen=True)
class Monotone:
    direction: NDArray[np.int8]  # (features,) 1 if no tree falls with it, -1 if none rises, and else 0
    is_plain: Flags  # (features,) split too often for that to be chance
    across_missing: bool  # it holds, too, for rows with missing values or any category elsewhere

    @classmethod
    def of(cls, e: Ensemble, *, only_plain: bool) -> "Monotone":
        """A rule that holds by chance does a booster no harm, but would leave odd leaves in a forest."""
        is_plain = np.bincount(e.feature[e.has_threshold], minlength=e.n_features) >= _FEWEST_SPLITS
        may_be = np.bincount(e.feature[e.has_threshold], minlength=e.n_features) > 0
        may_be &= (is_plain | (not only_plain)) & (e.value.shape[1] == 1)
        twins = np.flatnonzero(e.has_threshold & e.is_leaf[e.left] & e.is_leaf[e.right])
        # Twin leaves rule out nearly every feature at a glance.
        rises, falls = _trends(e, e.left[twins], e.right[twins], e.feature[twins])
        may_be &= ~(rises & falls)
        rises, falls = _trends(e, *_borders(e, may_be, across_missing=False))
        direction = rises.astype(np.int8) - falls
        rises, falls = _trends(e, *_borders(e, direction != 0, across_missing=True))
        return cls(direction, is_plain, not (rises & falls).any())

    def features(self, direction: int) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self.is_plain & (self.direction == direction)).tolist())

    def restore(self, e: Ensemble) -> Ensemble:
        """Return `e` with its leaves midway between the nearest monotone ones above and below them."""
        left, right, feature = _borders(e, self.direction != 0, self.across_missing)
        low, high = np.where(self.direction[feature] > 0, [left, right], [right, left])
        if not (e.value[low, 0] > e.value[high, 0]).any():
            return e
        upper, lower = e.value[:, 0].copy(), -e.value[:, 0]
        for bound, source, sink in (upper, low, high), (lower, high, low):
            while (is_out := bound[source] > bound[sink]).any():
                np.maximum.at(bound, sink[is_out], bound[source[is_out]])
        return replace(e, value=np.where(upper == -lower, upper, upper / 2 - lower / 2)[:, None])


def _trends(e: Ensemble, left: Indices, right: Indices, feature: Indices) -> tuple[Flags, Flags]:
    """Return (features,) whether any of these pairs of leaves rises, and whether any falls."""
    step = e.value[right, 0] - e.value[left, 0]
    rises, falls = (np.bincount(feature[side], minlength=e.n_features) > 0 for side in (step > 0, step < 0))
    return rises, falls


def _borders(e: Ensemble, features: Flags, across_missing: bool) -> tuple[Indices, Indices, Indices]:
    """Return the pairs of leaves that a row can pass between as one of these features grows, and which."""
    pairs = np.empty((0, 3), np.int32)
    if features.any():
        shape = e.parent, e.left, e.right, e.feature, e.cut, e.has_threshold, e.missing_left
        on_left = np.zeros(e.n_nodes)
        on_left[e.left[e.has_threshold & features[e.feature] & (e.depth >= 0)]] = 1
        leaves = np.flatnonzero(e.is_leaf & (sum_down(e, on_left) > 0)).astype(np.int32)
        box, stack = np.empty((e.n_features, 4)), np.empty(e.height + 2, np.int32)
        for _ in range(2):  # to count them, and then to list them
            n_pairs = _find_borders(leaves, *shape, features, across_missing, box, stack, pairs)
            pairs = pairs if len(pairs) == n_pairs else np.empty((n_pairs, 3), np.int32)
    return pairs[:, 0], pairs[:, 1], pairs[:, 2]


@kernel
def _find_borders(
    leaves: Indices, parent: Indices, left: Indices, right: Indices, feature: Indices, cut: Floats,
    has_threshold: Flags, missing_left: Flags, wanted: Flags, across_missing: bool, box: Floats,
    stack: Indices, pairs: Indices,
) -> int:  # fmt: skip
    """`box` holds, for each feature, a leaf's bounds, whether NaN reaches it, and the leaf's number."""
    n_pairs = 0
    for f in range(len(box)):
        box[f, 3] = -1
    for leaf in leaves:
        node = leaf
        while parent[node] != node:
            node, is_left = parent[node], left[parent[node]] == node
            own = box[feature[node]]
            if has_threshold[node]:
                if own[3] != leaf:
                    own[0], own[1], own[2], own[3] = -np.inf, np.inf, across_missing, leaf
                own[int(is_left)] = min(own[1], cut[node]) if is_left else max(own[0], cut[node])
                own[2] *= missing_left[node] == is_left
        node = leaf
        while parent[node] != node:
            node, is_left = parent[node], left[parent[node]] == node
            f = feature[node]
            is_border = is_left and has_threshold[node] and wanted[f] and cut[node] == box[f, 1]
            stack[0], size = right[node], int(is_border)
            while size:
                size -= 1
                other = stack[size]
                if left[other] < 0:
                    if n_pairs < len(pairs):
                        pairs[n_pairs, 0], pairs[n_pairs, 1], pairs[n_pairs, 2] = leaf, other, f
                    n_pairs += 1
                    continue
                own, to_left, to_right = box[feature[other]], True, True
                if not has_threshold[other]:  # Sets of categories are not compared.
                    to_left = to_right = across_missing
                elif feature[other] == f:
                    to_left = cut[other] > cut[node]
                    to_right = not to_left
                elif own[3] == leaf:
                    to_left = own[0] < cut[other] or (own[2] > 0 and missing_left[other])
                    to_right = own[1] > cut[other] or (own[2] > 0 and not missing_left[other])
                stack[size] = left[other]
                size += to_left
                stack[size] = right[other]
                size += to_right
    return n_pairs
