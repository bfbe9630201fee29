"""The format-free model: flat arrays for all trees, and how their leaves combine."""

from dataclasses import dataclass, field, replace
from enum import IntEnum, StrEnum

import numpy as np
from numpy.typing import NDArray

from future_onnx.kernels import kernel
from future_onnx.trees.frozen import Frozen, derived
from future_onnx.trees.rounding import round_one_way

Floats = NDArray[np.float64]
Indices = NDArray[np.int32]
Flags = NDArray[np.bool_]

_SHAPE = "roots", "split", "left", "right"
_SMALL_CODES = 1024  # categories below this are looked up, and others searched for


class Split(IntEnum):
    """When a row that is not missing goes left. Readers swap children to express >, >= and !=."""

    LEAF = 0
    AT_MOST = 1  # x <= threshold
    BELOW = 2  # x < threshold
    MEMBER = 3  # x is exactly one of the node's categories
    TRUNCATED_MEMBER = 4  # x is not negative, and its integer part is one of the node's categories


class Link(StrEnum):
    """How summed leaves become a prediction. Two classes always share one score, that of the second."""

    IDENTITY = "identity"  # regression
    EXP = "exp"  # regression with a log link
    PROBABILITY = "probability"  # leaves are shares of class probabilities, and are never negative
    LOGISTIC = "logistic"  # two classes, or each of many against the rest
    SOFTMAX = "softmax"

    @property
    def classifies(self) -> bool:
        return self not in (Link.IDENTITY, Link.EXP)

    def apply(self, scores: Floats) -> Floats:
        """Map (rows, outputs) scores to the expected label of each output, in the same shape."""
        if self is Link.EXP:
            return np.exp(scores)
        if self is Link.LOGISTIC:
            odds_against: Floats = np.exp(np.minimum(-scores, 80))
            return 1 / (1 + odds_against)
        if self is Link.SOFTMAX:
            odds: Floats = np.exp(scores - scores.max(axis=-1, keepdims=True))
            odds /= odds.sum(axis=-1, keepdims=True)
            return odds
        return scores

    def invert(self, means: Floats) -> Floats:
        """Return scores that `apply` maps to these means, or as near as finite scores come."""
        if self is Link.LOGISTIC:
            return np.log(np.maximum(means, 1e-6) / np.maximum(1 - means, 1e-6))
        return np.log(np.maximum(means, 1e-6)) if self in (Link.EXP, Link.SOFTMAX) else means

    def slope(self, means: Floats) -> Floats:
        """Return how fast each mean grows with its own score, which is also the training loss's curvature."""
        if self in (Link.LOGISTIC, Link.SOFTMAX):
            return means * (1 - means)
        return means if self is Link.EXP else np.ones(means.shape)

    def predict(self, scores: Floats) -> Floats:
        """Map (rows, outputs) scores to (rows, classes) probabilities or (rows, 1) values."""
        means = self.apply(scores)
        return np.hstack([1 - means, means]) if self.classifies and means.shape[1] == 1 else means


@dataclass(frozen=True, eq=False)
class Ensemble(Frozen):
    """Binary trees in training order, whose scores are `base` plus the value of one leaf in each tree.

    Tree t owns nodes `offsets[t]:offsets[t + 1]`, and a parent precedes its children. No node has two
    parents: readers fold a chain of equality tests that share a child into one membership test.
    Averaging and constant factors are folded into `value`.

    An edit keeps the trees, their outputs and the link. It is `dataclasses.replace` of any other arrays, or
    comes from `future_onnx.trees.restructure`. Writers delete whatever is no longer reachable.
    """

    offsets: Indices  # (trees + 1,)
    roots: Indices  # (trees,)
    first_output: Indices  # (trees,) a tree adds to outputs first_output:first_output + width
    split: NDArray[np.uint8]  # (nodes,) Split
    feature: Indices  # (nodes,) 0 at leaves
    threshold: Floats  # (nodes,) as stored; 0 at leaves and membership tests
    left: Indices  # (nodes,) -1 at leaves
    right: Indices  # (nodes,) -1 at leaves
    missing_left: Flags  # (nodes,) where NaN goes
    category_offsets: Indices  # (nodes + 1,) into `categories`
    categories: Floats  # ascending within each node
    value: Floats  # (nodes, width) 0 at splits; width is 1 or the number of outputs
    base: Floats  # (outputs,)
    link: Link
    n_features: int
    precision: type[np.floating] = field(default=np.float32)  # of the thresholds in the file
    averaged: bool = False  # the file says so; an ONNX forest usually does not
    reweighted: bool = False  # each tree may have seen the rows under other weights, as in AdaBoost
    starts_unshrunk: bool = False  # the first tree takes a whole step and the others less, as in Spark
    objective: str | None = None  # a regressor's, if the file names it, as in "quantile:0.9"
    # Statistics of the training rows, if the file has them. No prediction reads them, but SHAP does.
    count: Floats | None = None  # (nodes,) of distinct rows
    weight: Floats | None = None  # (nodes,) their sum of Hessians, or scikit-learn's of draws and weights
    gain: Floats | None = None  # (nodes,) 0 at leaves
    extremes: Floats | None = None  # (features, 2) their least and greatest values; NaN where not stated
    subspace: Flags | None = None  # (trees, features) what each tree may read, if not everything
    origin: Indices | None = None  # (nodes,) numbers as read, and -1 at new nodes; None if they are kept

    @property
    def n_trees(self) -> int:
        return len(self.roots)

    @property
    def n_nodes(self) -> int:
        return len(self.split)

    @property
    def n_outputs(self) -> int:
        return len(self.base)

    @property
    def n_voters(self) -> float:
        """How many trees add to each output."""
        return self.n_trees * int(self.value.shape[1]) / self.n_outputs

    def only(self, trees: slice | NDArray[np.intp]) -> "Ensemble":
        """Return a view for routing and summing through some of the trees. Nodes keep their numbers."""
        subspace = None if self.subspace is None else self.subspace[trees]
        return replace(
            self, roots=self.roots[trees], first_output=self.first_output[trees], subspace=subspace
        )

    @derived("split")
    def is_leaf(self) -> Flags:
        return np.equal(self.split, Split.LEAF.value)

    @derived("split")
    def has_threshold(self) -> Flags:
        return np.equal(self.split, Split.AT_MOST.value) | np.equal(self.split, Split.BELOW.value)

    @derived("left", "right")
    def steps(self) -> Indices:
        """(nodes, 2) where a row goes next if its test fails, and if it holds. A leaf leads to itself."""
        steps, own = np.empty((self.n_nodes, 2), np.int32), np.arange(self.n_nodes, dtype=np.int32)
        np.maximum(self.right, own, out=steps[:, 0])
        np.maximum(self.left, own, out=steps[:, 1])
        return steps

    @derived("split", "feature", "threshold")
    def thresholds_by_feature(self) -> dict[int, NDArray[np.intp]]:
        """The nodes that hold a threshold on each feature that has any."""
        nodes = np.flatnonzero(self.has_threshold & ~np.isnan(self.cut))
        groups = _grouped(nodes, self.feature, self.n_features)
        return {feature: group for feature, group in enumerate(groups) if len(group)}

    @derived("split", "feature", "threshold")
    def distinct_cuts(self) -> dict[int, Floats]:
        """Each of those features' cuts, once each and ascending."""
        return {feature: np.unique(self.cut[nodes]) for feature, nodes in self.thresholds_by_feature.items()}

    @derived("split", "threshold")
    def cut(self) -> Floats:
        """(nodes,) the largest value that each threshold sends left, whichever its comparison."""
        if not len(strict := np.flatnonzero(self.split == Split.BELOW.value)):
            return self.threshold
        cut = self.threshold.copy()
        # Nothing is below minus infinity, and nothing is at most NaN.
        cut[strict] = np.where(cut[strict] > -np.inf, np.nextafter(cut[strict], -np.inf), np.nan)
        return cut

    @derived("category_offsets", "categories")
    def small_codes(self) -> tuple[Indices, NDArray[np.uint8]]:
        """The (nodes,) number of each category set, and a (sets, bytes) bitmap of its small whole members."""
        sizes, x = np.diff(self.category_offsets), self.categories
        number = np.cumsum(sizes > 0, dtype=np.int32) * (sizes > 0)  # Set 0 is the empty one.
        small = (x >= 0) & (x < _SMALL_CODES) & (x == np.floor(x))
        codes = x[small].astype(np.intp)
        bits = np.zeros((number.max() + 1, codes.max(initial=0) // 8 + 1), np.uint8)
        places = np.repeat(number, sizes)[small].astype(np.intp) * bits.shape[1] + codes // 8
        np.bitwise_or.at(bits.ravel(), places, (1 << codes % 8).astype(np.uint8))
        return number, bits

    def with_cuts(self, nodes: NDArray[np.integer], cuts: Floats) -> "Ensemble":
        """Move these nodes' thresholds, rounded so that every value of the file's precision goes as asked."""
        strict = self.split[nodes] == Split.BELOW.value
        threshold = self.threshold.copy()
        threshold[nodes] = round_one_way(
            np.where(strict, np.nextafter(cuts, np.inf), cuts), strict, self.precision
        )
        return replace(self, threshold=threshold)

    @derived("offsets")
    def tree(self) -> Indices:
        """(nodes,) the tree that owns each node."""
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))

    @derived(*_SHAPE)
    def depth(self) -> Indices:
        """(nodes,) splits above each node, or -1 for a node that an edit cut off."""
        depth = np.full(self.n_nodes, -1, np.int32)
        depth[self.roots] = 0
        _count_down(self.steps, depth)
        return depth

    @derived(*_SHAPE)
    def height(self) -> int:
        """The depth of the deepest leaf."""
        return int(self.depth.max())

    @derived(*_SHAPE)
    def levels(self) -> list[NDArray[np.intp]]:
        """The splits at each depth, roots first. Splits that an edit cut off are in none."""
        return _grouped(np.flatnonzero(~self.is_leaf & (self.depth >= 0)), self.depth, self.height)

    @derived(*_SHAPE)
    def parent(self) -> Indices:
        """(nodes,) each node's parent. A root, or a node that an edit cut off, is its own."""
        parent = np.arange(self.n_nodes, dtype=np.int32)
        _name_parents(self.steps, self.depth, parent)
        return parent

    def mean_below(self, values: Floats, mass: Floats) -> Floats:
        """Return each node's mean of the (nodes, width) `values` of its leaves, by (nodes,) `mass`."""
        means = values.copy()
        for splits in reversed(self.levels):
            left, right = self.left[splits], self.right[splits]
            share = mass[left] / np.maximum(mass[left] + mass[right], np.finfo(float).tiny)
            means[splits] = means[right] + share[:, None] * (means[left] - means[right])
        return means

    def error_saved(self, values: Floats, mass: Floats) -> Floats:
        """Return the (nodes,) squared error that each split saves: its gain, but for the learning rate."""
        means, saved = self.mean_below(values, mass), np.zeros(self.n_nodes)
        splits = np.flatnonzero(~self.is_leaf & (self.depth >= 0))
        left, right = self.left[splits], self.right[splits]
        evenness = mass[left] * mass[right] / np.maximum(mass[left] + mass[right], np.finfo(float).tiny)
        saved[splits] = evenness * ((means[left] - means[right]) ** 2).sum(axis=1)
        return saved


def _grouped(nodes: NDArray[np.intp], key: Indices, n_keys: int) -> list[NDArray[np.intp]]:
    """Split `nodes` by their (nodes,) key, up to the largest that they have."""
    keys = key[nodes].astype(np.min_scalar_type(n_keys))  # Short keys sort by radix.
    return np.split(nodes[np.argsort(keys, kind="stable")], np.cumsum(np.bincount(keys)))[:-1]


@kernel
def _count_down(steps: Indices, depth: Indices) -> None:
    for node in range(len(depth)):
        if depth[node] >= 0:
            depth[steps[node, 0]] = depth[steps[node, 1]] = depth[node] + (steps[node, 0] != node)


@kernel
def _name_parents(steps: Indices, depth: Indices, parent: Indices) -> None:
    for node in range(len(depth)):
        if depth[node] >= 0:
            parent[steps[node, 0]] = parent[steps[node, 1]] = node if steps[node, 0] != node else parent[node]
