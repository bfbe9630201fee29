"""The byte layout of a version 4 or 5 checkpoint, to and from one array a field for all trees.

Treelite's own deserialiser believes every length in a file, and its accessors cost a call for each field
of each tree. Reading the layout here checks the lengths first, and is quick on thousands of trees.
"""

import json
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from future_onnx.trees.ensemble import Floats, Indices
from future_onnx.trees.structure import Integers, check_size, corrupt, offsets_of
from future_onnx_converters.treelite import categories
from future_onnx_converters.treelite.cursor import LENGTH, PRECISIONS, Cursor

VERSION = (4, 0, 0)  # of new files. Treelite warns about one from a later version than its own.
STATISTICS = ("data_count", "sum_hess", "gain")  # each has a `_present` flag, and a tree may omit both
LISTS = ("leaf_vector", "category_list")  # a node owns the span from its `_begin` to its `_end`

# Ours, in the header's attributes.
CLASSES_KEY = "future_onnx.classes"  # the labels of a converted model, for which Treelite has no field
CATEGORIES_KEY = "future_onnx.categories"  # for each column, what its codes stand for, or null

_IMPURITY = {"impurity": "<f8"}  # the one optional field of nodes
_TREE_START = struct.Struct("<iB")  # nodes; whether any test is categorical


class TaskType(IntEnum):
    BINARY = 0
    REGRESSION = 1
    MULTICLASS = 2
    RANKING = 3
    ISOLATION = 4


class NodeType(IntEnum):
    LEAF = 0
    NUMERICAL = 1
    CATEGORICAL = 2


class Comparison(IntEnum):
    NONE = 0
    EQ = 1
    LT = 2
    LE = 3
    GT = 4
    GE = 5


def field_types(precision: type[np.floating]) -> dict[str, np.dtype[Any]]:
    """Return the arrays of a tree, in file order."""
    real = np.dtype(precision).newbyteorder("<")
    types: dict[str, DTypeLike] = {
        "node_type": "i1", "cleft": "<i4", "cright": "<i4", "split_index": "<i4", "default_left": "u1",
        "leaf_value": real, "threshold": real, "cmp": "i1", "category_list_right_child": "u1",
        "leaf_vector": real, "leaf_vector_begin": "<i8", "leaf_vector_end": "<i8",
        "category_list": "<u4", "category_list_begin": "<i8", "category_list_end": "<i8",
        "data_count": "<u8", "data_count_present": "u1", "sum_hess": "<f8", "sum_hess_present": "u1",
        "gain": "<f8", "gain_present": "u1",
    }  # fmt: skip
    return {name: np.dtype(dtype) for name, dtype in types.items()}


@dataclass(frozen=True, eq=False)
class Header:
    """The fields that precede the trees, under Treelite's names."""

    version: tuple[int, ...]
    precision: type[np.floating]
    num_feature: int
    task_type: int
    average_tree_output: int
    num_target: int
    num_class: Indices  # (targets,)
    leaf_vector_shape: Indices  # (2,)
    target_id: Indices  # (trees,) -1 for all
    class_id: Indices  # (trees,) -1 for all
    postprocessor: str
    sigmoid_alpha: float
    ratio_c: float
    base_scores: NDArray[np.float64]  # (targets * classes,)
    attributes: dict[str, Any]
    integer_types: bytes = b""  # one for each column, if the categories are in the fields of version 5


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A header, and each field of all trees end to end. Node ids and spans count from their tree's start."""

    header: Header
    fields: dict[str, NDArray[Any]]
    offsets: dict[str, Indices]  # (trees + 1,) where each tree starts in each field


def lay_out(
    header: Header,
    nodes: Indices,
    fields: dict[str, NDArray[Any]],
    lengths: Mapping[str, Integers],
    statistics: Mapping[str, Floats | None],
) -> Checkpoint:
    """Complete the `fields` of trees that start at (trees + 1,) `nodes`. Each list has (nodes,) `lengths`."""
    fields, offsets, sizes = dict(fields), {}, np.diff(nodes)
    for name in LISTS:
        bounds = offsets_of(lengths[name])
        offsets[name] = bounds[nodes]
        begin = bounds[:-1] - np.repeat(offsets[name][:-1], sizes)
        fields |= {f"{name}_begin": begin, f"{name}_end": begin + lengths[name]}
    for name in STATISTICS:
        if (values := statistics.get(name)) is None:
            fields[name] = fields[f"{name}_present"] = np.empty(0, np.uint8)
            offsets[name] = offsets[f"{name}_present"] = np.zeros_like(nodes)
        else:
            fields[name], fields[f"{name}_present"] = values, (fields["cleft"] != -1) | (name != "gain")
    return Checkpoint(header, fields, dict.fromkeys(fields, nodes) | offsets)


def decode(data: bytes) -> Checkpoint:
    """Parse a checkpoint, in which every array has the length that its tree calls for."""
    cursor = Cursor(data)
    header = _decode_header(cursor)
    types = field_types(header.precision)
    item_sizes = [dtype.itemsize for dtype in types.values()]
    buffers = [bytearray() for _ in types]
    sizes, counts = [], []
    for _ in range(len(header.class_id)):
        sizes.append(_TREE_START.unpack(cursor.take(_TREE_START.size))[0])
        counts += cursor.append_arrays(buffers, item_sizes)
        cursor.extensions()
        if len(cursor.extensions(_IMPURITY).get("impurity", ())) not in (0, sizes[-1]):
            raise corrupt("a tree's impurity does not have one entry for each node")
    cursor.finish()
    check_size(n_nodes=sum(sizes))

    fields, offsets, n_nodes = {}, {}, np.array(sizes)
    for name, buffer, lengths in zip(types, buffers, np.reshape(counts, (-1, len(types))).T, strict=True):
        is_sound = (lengths == n_nodes) | ((lengths == 0) & (name.removesuffix("_present") in STATISTICS))
        if name not in LISTS and not is_sound.all():
            raise corrupt(f"a tree's {name} does not have one entry for each node")
        fields[name], offsets[name] = np.frombuffer(buffer, types[name]), offsets_of(lengths)
    return Checkpoint(header, fields, offsets)


def encode(checkpoint: Checkpoint) -> bytes:
    """Return the bytes of a checkpoint."""
    nodes = checkpoint.offsets["node_type"]
    is_categorical = checkpoint.fields["node_type"] == NodeType.CATEGORICAL.value
    has_categories = np.logical_or.reduceat(is_categorical, nodes[:-1]).tolist()
    arrays = [
        (np.ascontiguousarray(checkpoint.fields[name], dtype).data, checkpoint.offsets[name].tolist())
        for name, dtype in field_types(checkpoint.header.precision).items()
    ]
    parts: list[bytes | memoryview] = [_encode_header(checkpoint.header)]
    # Impurities are left out. They describe the labels that trained each node, and nothing can correct them.
    tree_end = bytes(4) + _encode_extensions(checkpoint.header, {"impurity": np.empty(0)})
    for tree, n_nodes in enumerate(np.diff(nodes).tolist()):
        parts.append(_TREE_START.pack(n_nodes, has_categories[tree]))
        for array, offsets in arrays:
            start, stop = offsets[tree], offsets[tree + 1]
            parts += LENGTH.pack(stop - start), array[start:stop]
        parts.append(tree_end)
    return b"".join(parts)


def _decode_header(cursor: Cursor) -> Header:
    version, precision = cursor.scalars("<3i"), cursor.precision()
    n_trees, num_feature, task_type, average, num_target = cursor.scalars("<QiBBi")
    check_size(n_trees=n_trees, n_features=num_feature)
    num_class, shape, target_id, class_id = (np.frombuffer(cursor.items(4), "<i4") for _ in range(4))
    postprocessor = str(cursor.items(1), "latin-1")
    sigmoid_alpha, ratio_c = cursor.scalars("<ff")
    base_scores = np.frombuffer(cursor.items(8), "<f8")
    try:
        attributes = json.loads(bytes(cursor.items(1)) or b"{}")
    except (ValueError, RecursionError):
        attributes = None
    if not isinstance(attributes, dict):
        raise corrupt("its attributes are not a JSON object")
    extensions, integer_types = cursor.extensions(categories.FIELDS if version[0] >= 5 else {}), b""
    if listed := categories.read_categories(extensions, num_feature):
        attributes[CATEGORIES_KEY], integer_types = listed, extensions["int_cat_type"].tobytes()
    if (len(num_class), len(shape), len(target_id), len(class_id)) != (num_target, 2, n_trees, n_trees):
        raise corrupt("the lengths in its header disagree")
    return Header(
        version, precision, num_feature, task_type, average, num_target, num_class, shape, target_id,
        class_id, postprocessor, sigmoid_alpha, ratio_c, base_scores, attributes, integer_types,
    )  # fmt: skip


def _encode_header(h: Header) -> bytes:
    def array(values: NDArray[Any], dtype: str) -> bytes:
        return LENGTH.pack(len(values)) + values.astype(dtype).tobytes()

    def text(value: str) -> bytes:
        return array(np.frombuffer(value.encode(), np.uint8), "u1")

    attributes = dict(h.attributes)
    listed = attributes.pop(CATEGORIES_KEY) if h.integer_types else None
    code = next(code for code, precision in PRECISIONS.items() if precision is h.precision)
    parts = [
        struct.pack("<3iBBQ", *h.version, code, code, len(h.class_id)),
        struct.pack("<iBBi", h.num_feature, h.task_type, h.average_tree_output, h.num_target),
        *(array(ids, "<i4") for ids in (h.num_class, h.leaf_vector_shape, h.target_id, h.class_id)),
        text(h.postprocessor),
        struct.pack("<ff", h.sigmoid_alpha, h.ratio_c),
        array(h.base_scores, "<f8"),
        text(json.dumps(attributes, separators=(",", ":"))),
        _encode_extensions(h, categories.write_categories(listed, h.integer_types)),
    ]
    return b"".join(parts)


def _encode_extensions(header: Header, fields: Mapping[str, NDArray[Any]]) -> bytes:
    """Version 5 always writes its optional fields, if only empty. Version 4 has none."""
    if header.version[0] < 5:
        return bytes(4)
    parts = [struct.pack("<i", len(fields))]
    for name, values in fields.items():
        parts += LENGTH.pack(len(name)), name.encode(), struct.pack("<QQ", values.itemsize, len(values))
        parts.append(values.tobytes())
    return b"".join(parts)
