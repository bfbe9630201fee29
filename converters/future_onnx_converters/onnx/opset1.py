"""TreeEnsembleClassifier and TreeEnsembleRegressor: lists in which a node is a (tree id, node id) pair."""

from dataclasses import dataclass

import numpy as np

from future_onnx.trees.ensemble import Indices
from future_onnx.trees.structure import MAX_FEATURES, check_size, corrupt, offsets_of
from future_onnx_converters.onnx.attributes import Attributes
from future_onnx_converters.onnx.graph import CLASSIFIER, Operator
from future_onnx_converters.onnx.stored import (
    Change,
    Nodes,
    Rewrites,
    StoredTrees,
    Weights,
    averages,
    check_lengths,
    indices,
)
from future_onnx_converters.onnx.wire import Array, Mode

_MAX_ID = 1 << 31
_NODE_LISTS = [
    "nodes_treeids",
    "nodes_nodeids",
    "nodes_featureids",
    "nodes_truenodeids",
    "nodes_falsenodeids",
]
_OPTIONAL_LISTS = ["nodes_missing_value_tracks_true", "nodes_hitrates", "nodes_hitrates_as_tensor"]


@dataclass(frozen=True, eq=False)
class ListedTrees(StoredTrees):
    def write(self, change: Change) -> Rewrites:
        attributes, prefix = self.operator.attributes, _prefix(self.operator)
        lists = self._node_lists(change.nodes) if change.nodes else {}
        if change.threshold is not None:
            lists[_float_name(attributes, "nodes_values")] = change.threshold
        if weights := change.weights:
            lists[_float_name(attributes, f"{prefix}_weights")] = weights.value
        if weights and weights.node is not self.weights.node:
            for ids in ("treeids", "nodeids"):
                of_nodes = lists.get(f"nodes_{ids}", attributes.ints(f"nodes_{ids}"))
                lists[f"{prefix}_{ids}"] = of_nodes[weights.node]
            lists[f"{prefix}_ids"] = weights.output
        if change.base is not None:
            lists[_float_name(attributes, "base_values")] = change.base
        return self._encode(lists)

    def _node_lists(self, nodes: Nodes) -> dict[str, Array]:
        attributes, leaves = self.operator.attributes, np.flatnonzero(self.is_leaf)
        lists = node_lists(nodes)
        lists["nodes_treeids"] = attributes.ints("nodes_treeids")[self.roots][nodes.tree]
        lists[_float_name(attributes, "nodes_values")] = lists.pop("nodes_values")
        for name in lists.keys() & attributes.keys() - {"nodes_treeids", "nodes_nodeids", "nodes_modes"}:
            # Where an exporter fills all its leaves alike, so do we.
            old = attributes[name].value.ravel()
            if old.size and np.all((filler := old[leaves]) == filler[0]):
                lists[name] = np.where(nodes.is_leaf, filler[0], lists[name])
        return lists | {_float_name(attributes, "nodes_hitrates"): np.ones(len(nodes.mode), np.float32)}


def node_lists(nodes: Nodes) -> dict[str, Array]:
    """Return the lists that describe nodes, given that each tree starts with its root."""
    start, is_split = nodes.offsets[nodes.tree], ~nodes.is_leaf
    return {
        "nodes_treeids": nodes.tree,
        "nodes_nodeids": np.arange(len(start), dtype=np.int32) - start,
        "nodes_modes": nodes.mode,
        "nodes_featureids": nodes.feature,
        "nodes_values": nodes.threshold,
        "nodes_truenodeids": (nodes.true - start) * is_split,
        "nodes_falsenodeids": (nodes.false - start) * is_split,
        "nodes_missing_value_tracks_true": nodes.missing_true.astype(np.int8),
    }


class _Locator:
    """Finds the position of a node from its tree's position and its own id."""

    def __init__(self, node_ids: Array, offsets: Indices, tree: Indices) -> None:
        self._offsets, self._sizes = offsets, np.diff(offsets)
        self._order: Array | None = None
        if not np.array_equal(node_ids, np.arange(len(tree), dtype=np.int32) - offsets[tree]):
            keys = tree.astype(np.int64) * _MAX_ID + indices(node_ids, _MAX_ID, "nodes_nodeids")
            self._order = np.argsort(keys)
            self._keys = keys[self._order]
            if np.any(self._keys[1:] == self._keys[:-1]):
                raise corrupt("two nodes of a tree have the same id")

    def find(self, tree: Indices, ids: Array, name: str) -> Indices:
        narrow = indices(ids, _MAX_ID, name)
        if self._order is None:
            positions, found = self._offsets[tree] + narrow, narrow < self._sizes[tree]
        else:
            keys = tree.astype(np.int64) * _MAX_ID + narrow
            at = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
            positions, found = self._order[at].astype(np.int32), self._keys[at] == keys
        if not found.all():
            raise corrupt(f"{name} names a node that is not in its tree")
        return positions


def read_listed(operator: Operator) -> ListedTrees:
    attributes, prefix = operator.attributes, _prefix(operator)
    threshold_name = _float_name(attributes, "nodes_values")
    weights_name = _float_name(attributes, f"{prefix}_weights")
    tree_ids, weight = attributes.ints("nodes_treeids"), attributes.floats(weights_name)
    n_nodes = len(tree_ids)
    n_outputs = len(class_labels(attributes)) if prefix == "class" else attributes.integer("n_targets", 0)
    check_size(n_nodes=n_nodes, n_outputs=n_outputs)
    check_lengths(attributes, n_nodes, [*_NODE_LISTS, "nodes_modes", threshold_name], _OPTIONAL_LISTS)
    check_lengths(attributes, len(weight), [f"{prefix}_{part}" for part in ("treeids", "nodeids", "ids")], [])
    if not len(weight):
        raise corrupt("its leaves have no weights")

    starts = np.flatnonzero(np.r_[True, tree_ids[1:] != tree_ids[:-1]])
    check_size(n_trees=len(starts))
    offsets = offsets_of(np.diff(starts, append=n_nodes))
    tree = np.repeat(np.arange(len(starts), dtype=np.int32), np.diff(offsets))
    node_ids, mode = attributes.ints("nodes_nodeids"), attributes.ints("nodes_modes")
    locator = _Locator(node_ids, offsets, tree)
    if mode.dtype != np.uint8 or mode.max() > Mode.LEAF:
        raise corrupt("nodes_modes has the wrong type")

    # What a leaf lists as its feature and children is never read, and exporters put anything there.
    is_leaf = mode == Mode.LEAF.value
    true, false = (
        locator.find(tree, np.where(is_leaf, node_ids, attributes.ints(name)), name)
        for name in ("nodes_truenodeids", "nodes_falsenodeids")
    )
    weight_tree = _tree_positions(tree_ids[starts], attributes.ints(f"{prefix}_treeids"))
    missing = attributes.ints("nodes_missing_value_tracks_true")
    return ListedTrees(
        operator=operator,
        offsets=offsets,
        roots=offsets[:-1],
        mode=mode,
        feature=indices(attributes.ints("nodes_featureids") * ~is_leaf, MAX_FEATURES, "nodes_featureids"),
        threshold=attributes.floats(threshold_name),
        true=true,
        false=false,
        missing_true=missing == 1 if len(missing) else np.zeros(n_nodes, bool),
        member_node=np.empty(0, np.int32),
        member_value=np.empty(0),
        weights=Weights(
            locator.find(weight_tree, attributes.ints(f"{prefix}_nodeids"), f"{prefix}_nodeids"),
            indices(attributes.ints(f"{prefix}_ids"), n_outputs, f"{prefix}_ids"),
            weight,
        ),
        base=attributes.floats(_float_name(attributes, "base_values")).astype(np.float64),
        n_outputs=n_outputs,
        transform=attributes.text("post_transform", "NONE"),
        averages=averages(attributes.text("aggregate_function", "SUM")),
    )


def class_labels(attributes: Attributes) -> tuple[int | str, ...]:
    """Return the labels of a classifier or a ZipMap."""
    return tuple(attributes.texts("classlabels_strings") or attributes.ints("classlabels_int64s").tolist())


def emitted_labels(operator: Operator) -> tuple[int | str, ...]:
    """With weights for both of two classes, the runtime gives 0 and 1 whatever the integer labels are."""
    labels = class_labels(operator.attributes)
    is_positional = (
        len(labels) == 2 and isinstance(labels[0], int) and operator.attributes.ints("class_ids").any()
    )
    return (0, 1) if is_positional else labels


def _tree_positions(listed: Array, ids: Array) -> Indices:
    if np.array_equal(listed, np.arange(len(listed))):
        return indices(ids, len(listed), "a weight's tree")
    distinct, positions = np.unique(listed, return_index=True)
    if len(distinct) < len(listed):
        raise corrupt("the nodes of a tree are not listed together")
    at = np.searchsorted(distinct, ids).clip(max=len(distinct) - 1)
    if np.any(distinct[at] != ids):
        raise corrupt("a weight belongs to a tree that does not exist")
    return np.asarray(positions[at], np.int32)


def _prefix(operator: Operator) -> str:
    return "class" if operator.kind == CLASSIFIER else "target"


def _float_name(attributes: Attributes, name: str) -> str:
    """Since opset 3 a list of floats may be a tensor instead, which can hold doubles."""
    tensor = f"{name}_as_tensor"
    return tensor if len(attributes.floats(tensor)) else name
