"""Checkpoints before version 4 or after 5: 3.9 is brought up to version 4, and the rest are refused."""

from dataclasses import replace

import numpy as np

from future_onnx.errors import UnsupportedModel
from future_onnx.trees.structure import check_size, corrupt
from future_onnx_converters.treelite.checkpoint import VERSION, decode, encode
from future_onnx_converters.treelite.cursor import Cursor

_NODE_BYTES = {4: 48, 8: 56}  # by the size of a leaf value


def upgraded(data: bytes) -> bytes:
    """Return a checkpoint of version 4 or 5 with the same trees: `data` itself, if it is one."""
    cursor = Cursor(data)
    major, minor, _ = cursor.scalars("<3i")
    if major in (4, 5):
        return data
    if (major, minor) != (3, 9):
        remedy = "Load and save it with Treelite 3.9" if major < 4 else "Export it with Treelite 5"
        raise UnsupportedModel(
            f"The checkpoint is from Treelite {major}.{minor}, and only 3.9 to 5.x can be read. {remedy}."
        )
    n_classes = _check_version_3(cursor)

    import treelite

    try:
        model = treelite.Model.deserialize_bytes(data)
    except treelite.TreeliteError as error:
        raise corrupt("Treelite cannot load it") from error
    # Version 3 has one bias for all classes, and version 4 reads one for each.
    header = model.get_header_accessor()
    header.set_field("base_scores", np.full(n_classes, header.get_field("base_scores")[0]))
    # Treelite writes its own version, and the oldest that will do suits more servers.
    checkpoint = decode(bytes(model.serialize_bytes()))
    return encode(replace(checkpoint, header=replace(checkpoint.header, version=VERSION)))


def _check_version_3(cursor: Cursor) -> int:
    """Check all that Treelite's deserialiser takes on trust, and return the number of classes."""
    leaf_bytes = np.dtype(cursor.precision()).itemsize
    node_bytes = _NODE_BYTES[leaf_bytes]
    n_trees, n_features, _, _, _, _, n_classes, _, postprocessor = cursor.scalars("<QiBBBB2xII256s12x")
    check_size(n_trees=n_trees, n_features=n_features, n_outputs=n_classes)
    if not postprocessor.endswith(b"\0"):
        raise corrupt("the name of its postprocessor has no end")
    cursor.extensions()
    for _ in range(n_trees):
        n_nodes, _ = cursor.scalars("<iB")
        if len(cursor.items(node_bytes)) != n_nodes * node_bytes:
            raise corrupt("a tree does not have the nodes that it declares")
        for item_size in (leaf_bytes, 8, 8, 4, 8):  # leaf vectors and category lists, with their spans
            cursor.items(item_size)
        cursor.extensions()
        cursor.extensions()
    cursor.finish()
    return int(n_classes)
