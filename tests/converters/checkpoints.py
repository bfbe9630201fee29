"""Checkpoints that no exporter writes, made with Treelite's own builder and accessors."""

import numpy as np
import treelite
from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation

from future_onnx import load
from future_onnx.trees.routing import predict


def build(
    trees, *, task="kRegressor", postprocessor="identity", n_classes=1, base=None, average=False,
    class_ids=None, precision="float32", n_features=2, alpha=1.0, attributes=None,
):  # fmt: skip
    """Return the bytes of these trees. A leaf is a number or a list; a split is what `split` returns."""
    leaf = trees[0]
    while isinstance(leaf, tuple):
        leaf = leaf[1]
    width = np.size(leaf)
    builder = ModelBuilder(
        threshold_type=precision,
        leaf_output_type=precision,
        metadata=Metadata(n_features, task, average, 1, [n_classes], (1, width)),
        tree_annotation=TreeAnnotation(
            len(trees), [0] * len(trees), class_ids or [-1 if width > 1 else 0] * len(trees)
        ),
        postprocessor=PostProcessorFunc(postprocessor, sigmoid_alpha=alpha),
        base_scores=base or [0.0] * n_classes,
        attributes=attributes,
    )
    for tree in trees:
        builder.start_tree()
        _add(builder, tree, 0)
        builder.end_tree()
    return builder.commit().serialize_bytes()


def split(op, operand, left, right, feature=0, default_left=False):
    """`op` is a comparison with a threshold, or "in" or "not in" with a list of categories."""
    return (op, operand, feature, default_left), left, right


def _add(builder, node, key):
    builder.start_node(key)
    if not isinstance(node, tuple):
        builder.leaf(node)
        builder.end_node()
        return
    (op, operand, feature, default_left), left, right = node
    shared = {"default_left": default_left, "left_child_key": 2 * key + 1, "right_child_key": 2 * key + 2}
    if op in ("in", "not in"):
        builder.categorical_test(
            feature, category_list=operand, category_list_right_child=op != "in", **shared
        )
    else:
        builder.numerical_test(feature, operand, opname=op, **shared)
    builder.end_node()
    _add(builder, left, 2 * key + 1)
    _add(builder, right, 2 * key + 2)


def altered(data, tree=None, **fields):
    """Return the checkpoint with these fields of the header, or of one tree, set without any check."""
    model = treelite.Model.deserialize_bytes(data)
    accessor = model.get_header_accessor() if tree is None else model.get_tree_accessor(tree)
    for name, value in fields.items():
        accessor.set_field(
            name, value if isinstance(value, str) else np.array(value, accessor.get_field(name).dtype)
        )
    return model.serialize_bytes()


def without_impurity(data):
    model = treelite.Model.deserialize_bytes(data)
    for tree in range(model.num_tree):
        model.get_tree_accessor(tree).set_field("impurity", np.empty(0))
    return model.serialize_bytes()


def field(data, name, tree=0):
    model = treelite.Model.deserialize_bytes(data)
    return model.get_tree_accessor(tree).get_field(name).copy()


def gtil(data, rows, **options):
    """Return Treelite's (rows, classes) output."""
    model = treelite.Model.deserialize_bytes(data)
    return treelite.gtil.predict(model, np.asarray(rows), nthread=1, **options)[:, 0].astype(np.float64)


def ours(data, rows):
    """Return our own predictions, once `verify` has passed on the same rows."""
    model = load(data)
    columns = list(np.asarray(rows, np.float64).T)
    model.verify(columns)
    return predict(model.ensembles[0], model.features(columns))


def version_3_stumps(leaves, *, precision=np.float32, postprocessor="identity", bias=0.0):
    """Return a 3.9 checkpoint of `x0 < 0.5` stumps, one for each class and each pair in `leaves`."""
    node = np.dtype(
        [("left", "i4"), ("right", "i4"), ("feature", "u4"), ("number", precision),
         ("statistics", "f8", 3), ("is_numerical", "u1"), ("op", "u1"), ("flags", "u1", 4)],
        align=True,
    )  # fmt: skip

    def scalars(dtype, *values):
        return np.array(values, dtype).tobytes()

    def array(values):
        return scalars("u8", len(values)) + values.tobytes()

    code, is_multiclass = 2 if precision is np.float32 else 3, len(leaves) > 1
    data = scalars("i4", 3, 9, 1) + bytes([code, code]) + scalars("u8", len(leaves)) + scalars("i4", 1)
    data += bytes([is_multiclass, 0, 0, is_multiclass, 0, 0]) + scalars("u4", len(leaves), 1)
    data += postprocessor.encode().ljust(256, b"\0") + scalars("f4", 1, 1, bias) + bytes(4)
    for pair in leaves:
        nodes = np.zeros(3, node)
        nodes["left"], nodes["right"], nodes["number"] = [1, -1, -1], [2, -1, -1], [0.5, *pair]
        nodes["is_numerical"][0], nodes["op"][0] = 1, 2
        data += scalars("i4", 3) + b"\0" + array(nodes)
        data += b"".join(array(np.zeros(length, "u8")) for length in (0, 3, 3, 0, 4)) + bytes(8)
    return data
