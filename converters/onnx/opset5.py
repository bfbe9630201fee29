"""The TreeEnsemble operator: splits and leaves in separate tables, with no tree ids."""

from dataclasses import dataclass

import numpy as np

from converters.ensemble import Floats, Indices
from converters.errors import UnsupportedModel
from converters.onnx.attributes import Attributes
from converters.onnx.graph import Operator
from converters.onnx.stored import (
    Change,
    Pruning,
    Rewrites,
    StoredTrees,
    Weights,
    averages,
    check_lengths,
    follow,
    indices,
)
from converters.onnx.wire import Array, Mode
from converters.structure import MAX_FEATURES, check_size, corrupt, offsets_of

_AGGREGATES = dict(enumerate(["AVERAGE", "SUM", "MIN", "MAX"]))
_TRANSFORMS = dict(enumerate(["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]))
_EDGES = [f"nodes_{side}{part}" for side in ("true", "false") for part in ("nodeids", "leafs")]
_OPTIONAL_LISTS = ["nodes_missing_value_tracks_true", "nodes_hitrates"]


@dataclass(frozen=True, eq=False)
class TabledTrees(StoredTrees):
    slot: Indices  # (nodes,) each node's row in the table of splits, or else past its end in that of leaves
    stubs: Indices  # (trees,) the row of each tree's first split

    def write(self, change: Change) -> Rewrites:
        attributes = self.operator.attributes
        splits, weights = attributes.floats("nodes_splits"), attributes.floats("leaf_weights")
        lists: dict[str, Array] = {}
        if change.threshold is not None:
            lists["nodes_splits"] = splits.copy()
            lists["nodes_splits"][self.slot[~self.is_leaf]] = change.threshold[~self.is_leaf]
        if change.weights:
            if change.weights.node is not self.weights.node:
                raise UnsupportedModel(
                    "A leaf of the TreeEnsemble operator feeds one output, and this edit needs more. "
                    "Export the model with ai.onnx.ml opset 3 or, for a classifier, use `--method future`, "
                    "which moves only thresholds."
                )
            lists["leaf_weights"] = weights.copy()
            lists["leaf_weights"][self.slot[self.weights.node] - len(splits)] = change.weights.value
        return self._encode(self._prune(lists, change.pruning) if change.pruning else lists)

    def _prune(self, edited: dict[str, Array], pruning: Pruning) -> dict[str, Array]:
        attributes = self.operator.attributes
        n_splits = len(attributes.floats("nodes_splits"))
        kept = np.zeros(n_splits + len(attributes.floats("leaf_weights")), bool)
        kept[self.slot[pruning.kept]] = True
        # A tree that is one leaf still needs a split, with both edges on that leaf.
        bare = self.is_leaf[pruning.roots]
        stubs = self.stubs[bare]
        kept[stubs] = True
        splits, leaves = kept[:n_splits], kept[n_splits:]
        number = np.concatenate([np.cumsum(splits), np.cumsum(leaves)]) - 1

        def blanked(name: str) -> Array:
            values = edited.get(name, attributes[name].value).flatten()
            values[stubs] = 0
            return values[splits]

        tests = ("nodes_splits", "nodes_modes", "nodes_featureids", *_OPTIONAL_LISTS)
        lists = {name: blanked(name) for name in tests if name in attributes and attributes[name].value.size}
        for name in ("leaf_weights", "leaf_targetids"):
            lists[name] = edited.get(name, attributes[name].value).ravel()[leaves]
        for side, children in (("true", pruning.true), ("false", pruning.false)):
            child = np.zeros(len(kept), np.int32)
            child[self.slot] = self.slot[children]
            child[stubs] = self.slot[pruning.roots[bare]]
            child = child[:n_splits][splits]
            lists[f"nodes_{side}nodeids"], lists[f"nodes_{side}leafs"] = number[child], child >= n_splits
        lists["tree_roots"] = number[np.where(bare, self.stubs, self.slot[pruning.roots])]
        splits[stubs] = False
        members, owners = _members(attributes)
        lists["membership_values"] = members[splits[owners]]
        return lists


def read_tabled(operator: Operator) -> TabledTrees:
    attributes = operator.attributes
    splits, weights = attributes.floats("nodes_splits"), attributes.floats("leaf_weights")
    n_splits, n_slots, n_outputs = len(splits), len(splits) + len(weights), attributes.integer("n_targets", 0)
    stubs = indices(attributes.ints("tree_roots"), n_splits, "tree_roots")
    check_size(n_trees=len(stubs), n_nodes=n_slots, n_outputs=n_outputs)
    check_lengths(attributes, n_splits, ["nodes_modes", "nodes_featureids", *_EDGES], _OPTIONAL_LISTS)
    check_lengths(attributes, len(weights), ["leaf_targetids"], [])
    true, false = (_children(attributes, side, n_splits, len(weights)) for side in ("true", "false"))
    roots = np.where((true == false)[stubs] & (true[stubs] >= n_splits), true[stubs], stubs)
    slot, offsets = _group_by_tree(roots, true, false, n_slots)
    position = np.full(n_slots, -1, np.int32)
    position[slot] = np.arange(len(slot))

    def by_node(values: Array, at_leaves: int = 0) -> Array:
        return np.pad(values, (0, n_slots - len(values)), constant_values=at_leaves)[slot]

    members, owners = _members(attributes)
    listed = ~np.isnan(members) & (position[owners] >= 0)
    leaves = np.flatnonzero(slot >= n_splits).astype(np.int32)
    rows = slot[leaves] - n_splits
    targets = indices(attributes.ints("leaf_targetids"), n_outputs, "leaf_targetids")
    mode = indices(attributes.ints("nodes_modes"), Mode.LEAF, "nodes_modes").astype(np.uint8)
    return TabledTrees(
        operator=operator,
        offsets=offsets,
        roots=position[roots],
        mode=by_node(mode, Mode.LEAF),
        feature=by_node(indices(attributes.ints("nodes_featureids"), MAX_FEATURES, "nodes_featureids")),
        threshold=by_node(splits),
        true=by_node(position[true]),
        false=by_node(position[false]),
        missing_true=by_node(attributes.ints("nodes_missing_value_tracks_true") == 1),
        member_node=position[owners[listed]],
        member_value=members[listed].astype(np.float64),
        weights=Weights(leaves, targets[rows], weights[rows]),
        base=np.empty(0),
        n_outputs=n_outputs,
        transform=_TRANSFORMS.get(attributes.integer("post_transform", 0), "unknown"),
        averages=averages(_AGGREGATES.get(attributes.integer("aggregate_function", 1), "unknown")),
        slot=slot,
        stubs=stubs,
    )


def _children(attributes: Attributes, side: str, n_splits: int, n_leaves: int) -> Indices:
    name = f"nodes_{side}nodeids"
    ids, is_leaf = attributes.ints(name), attributes.ints(f"nodes_{side}leafs") != 0
    if np.any((ids < 0) | (ids >= np.where(is_leaf, n_leaves, n_splits))):
        raise corrupt(f"{name} holds an id that is out of range")
    children: Indices = (ids + n_splits * is_leaf).astype(np.int32)
    return children


def _group_by_tree(roots: Indices, true: Indices, false: Indices, n_slots: int) -> tuple[Indices, Indices]:
    """Return the slots that hang from a root, tree by tree, and the (trees + 1,) boundaries."""
    parent = np.arange(n_slots, dtype=np.int32)
    parent[true] = parent[false] = np.arange(len(true))
    parent[roots] = roots
    tree_of_root = np.full(n_slots, -1, np.int32)
    tree_of_root[roots] = np.arange(len(roots))
    tree = tree_of_root[follow(parent)]
    slot = np.argsort(tree, kind="stable")[np.count_nonzero(tree < 0) :].astype(np.int32)
    return slot, offsets_of(np.bincount(tree[slot], minlength=len(roots)))


def _members(attributes: Attributes) -> tuple[Floats, Array]:
    """Return `membership_values`, in which NaN ends a set, and the split that each entry belongs to."""
    members = attributes.floats("membership_values")
    tests = np.flatnonzero(attributes.ints("nodes_modes") == Mode.BRANCH_MEMBER.value)
    ends = np.isnan(members)
    sets = np.cumsum(ends) - ends
    if (sets[-1] + 1 if len(sets) else 0) != len(tests):
        raise corrupt("membership_values does not hold one set for each membership test")
    return members, tests[sets]
