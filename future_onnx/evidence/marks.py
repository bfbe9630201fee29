"""What stands out about single nodes to someone who reads a file, and has no rows."""

import numpy as np
from numpy.typing import NDArray

from converters.ensemble import Ensemble, Flags, Floats, Indices
from converters.kernels import in_parallel, kernel

ROUNDING = 2e-7  # of a number that was stored in single precision
_HUGE = 1e30
_MOST_DRAWS = 1000  # in a leaf; with more, chance makes many numbers look like fractions


def split_marks(e: Ensemble) -> dict[str, Flags]:
    """Return (nodes,) flags, by the clue that counts them along a path."""
    lone, dead = np.zeros((2, e.n_nodes), np.bool_)
    for nodes in e.thresholds_by_feature.values():
        lone[nodes] = _occurs_once(e.threshold[nodes])
    in_parallel(_find_dead, e.n_nodes, e.parent, e.left, e.feature, e.cut, e.has_threshold, dead)
    return {
        "depth": ~e.is_leaf,
        "lone_thresholds": lone,
        "huge_thresholds": np.abs(e.threshold) > _HUGE,
        "dead_branches": dead,
    }


def leaf_marks(e: Ensemble) -> dict[str, Flags]:
    """Return (nodes,) flags, by the clue that counts them over the trees."""
    leaves = np.flatnonzero(e.is_leaf)
    # A forest's leaf is a mean over whole rows, divided among the trees.
    means, which, copies = np.unique(
        e.value[leaves].max(axis=1) * e.n_voters, return_inverse=True, return_counts=True
    )
    draws = _denominators(means)
    marks = np.zeros((3, e.n_nodes), np.bool_)
    marks[:, leaves] = np.array([draws > 1, draws > _MOST_DRAWS, copies == 1])[:, which]
    twin = twins(e)
    return {
        "mixed_leaves": marks[0],
        "odd_leaves": marks[1],
        "lone_leaves": marks[2],
        "equal_twins": (twin != np.arange(e.n_nodes)) & (e.value == e.value[twin]).all(axis=1),
    }


def twins(e: Ensemble) -> NDArray[np.intp]:
    """Return the (nodes,) sibling of each leaf whose sibling is a leaf too. Any other node is its own."""
    twin = np.arange(e.n_nodes)
    pairs = ~e.is_leaf & e.is_leaf[e.left] & e.is_leaf[e.right]
    twin[e.left[pairs]], twin[e.right[pairs]] = e.right[pairs], e.left[pairs]
    return twin


def _occurs_once(values: Floats) -> Flags:
    _, which, copies = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(copies[which] == 1)


def _denominators(values: Floats) -> Floats:
    """Return the denominator that each value's continued fraction needs, or one past `_MOST_DRAWS`."""
    rest, slack = values % 1, ROUNDING * np.maximum(np.abs(values), 1)
    previous, current = np.zeros(len(values)), np.ones(len(values))
    active = np.arange(len(values))
    while len(active):
        multiple = values[active] * current[active]
        is_off = np.abs(multiple - multiple.round()) > slack[active] * current[active]
        active = active[is_off & (current[active] <= _MOST_DRAWS)]
        rest[active], whole = np.modf(1 / rest[active])
        previous[active], current[active] = current[active], whole * current[active] + previous[active]
    return current


@kernel
def _find_dead(
    start: int, stop: int, parent: Indices, left: Indices, feature: Indices, cut: Floats,
    has_threshold: Flags, dead: Flags,
) -> None:  # fmt: skip
    """Flag the splits whose outcome a split above them has already decided."""
    for node in range(start, stop):
        below, above = node, parent[node]
        while has_threshold[node] and above != below:
            if feature[above] == feature[node] and has_threshold[above]:
                dead[node] |= cut[node] >= cut[above] if left[above] == below else cut[node] <= cut[above]
            below, above = above, parent[above]
