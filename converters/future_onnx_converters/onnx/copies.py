"""Operators that repeat an ensemble's trees to report each row's leaf or path, by node number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from future_onnx.errors import UnsupportedModel
from future_onnx.trees.ensemble import Ensemble, Indices
from future_onnx.trees.structure import keep_trees
from future_onnx_converters.onnx.graph import Graph, Operator
from future_onnx_converters.onnx.shape import Shape
from future_onnx_converters.onnx.stored import Rewrites, Weights

_PASS_ON = {"Cast", "Concat", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}


@dataclass(frozen=True, eq=False)
class Copy:
    shape: Shape
    columns: Indices  # the ensemble's feature for each of its own
    trees: Indices  # the ensemble's tree for each of its own

    def rewrites(self, graph: Graph, edit: Ensemble, afresh: bool) -> Iterator[tuple[Operator, Rewrites]]:
        """Follow an edit. Nodes written `afresh` report their new numbers: old ones would mark the edit."""
        stored, trees = self.shape.stored, keep_trees(edit, self.trees)
        change, position = self.shape.change(trees, self.columns, afresh)
        if change.nodes:
            readers = list(_readers(graph, stored.operator))
            if not stored.numbers_its_leaves or not all(map(self._looks_up_paths, readers)):
                raise UnsupportedModel(
                    "A second output depends on the trees' node numbers in a way that is not understood, and "
                    "this edit renumbers them. Export the model without that output."
                )
            leaves = position[trees.is_leaf]
            numbers = leaves - change.nodes.offsets[change.nodes.tree[leaves]]
            change = replace(change, weights=Weights(leaves, np.zeros_like(leaves), numbers))
            for op in readers:
                lists = {"keys_floats": numbers, "values_strings": np.array(_paths(trees), object)}
                yield op, {name: op.attributes[name].encode(items) for name, items in lists.items()}
        yield stored.operator, stored.write(change)

    def _looks_up_paths(self, op: Operator) -> bool:
        trees = self.shape.trees
        if op.kind != "LabelEncoder" or op.inputs != self.shape.stored.operator.outputs or trees.n_trees > 1:
            return False
        keys, paths = op.attributes.floats("keys_floats"), op.attributes.texts("values_strings")
        expected = zip(np.flatnonzero(trees.is_leaf).tolist(), map(bytes.decode, _paths(trees)), strict=True)
        return dict(zip(keys.tolist(), paths, strict=False)) == dict(expected)


def _readers(graph: Graph, source: Operator) -> Iterator[Operator]:
    """Yield the operators that do more with the source's output than pass it on."""
    tensors = set(source.outputs)
    for op in graph.operators:
        if tensors.intersection(op.reads):
            if op.kind in _PASS_ON:
                tensors.update(op.outputs)
            else:
                yield op


def _paths(tree: Ensemble) -> Sequence[bytes]:
    """Return each leaf's path as skl2onnx writes it: a digit for each node, 1 at those on the way."""
    nodes = np.flatnonzero(tree.is_leaf).astype(np.int32)
    digits, rows = np.full((len(nodes), tree.n_nodes), ord("0"), np.uint8), np.arange(len(nodes))
    for _ in range(tree.height + 1):
        digits[rows, nodes] = ord("1")
        nodes = tree.parent[nodes]
    return list(digits.view(f"S{tree.n_nodes}").ravel().tolist())
