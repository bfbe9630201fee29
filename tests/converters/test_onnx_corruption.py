"""A damaged file is refused quickly with one of our errors, or else is scored as onnxruntime scores it."""

import time
import tracemalloc
from contextlib import contextmanager, suppress

import numpy as np
import onnx
import pytest

from future_onnx.errors import BadModel, FutureOnnxError
from future_onnx_converters.onnx import read
from tests.converters.onnx_graphs import FLOAT, ML, Test, graph, op, opset5, random_edit, regressor, tensor
from tests.zoo import specimen

TREE = Test(Test(1, 2, [1, 2], "MEMBER"), Test(3, 4, 2.5), 1.5)
HUGE = 2**40
ODD_NUMBERS = [-1, 0, 1, 2, 3, 5, 127, 10**6, 2**31 - 1, 2**31, HUGE, 2**63 - 1, -(2**63)]
ORIGINALS = [
    "opset 5",
    "forest_zipmap-multiclass.onnx",
    "lightgbm_categories-binary.onnx",
    "catboost-binary.onnx",
    "pipeline-binary.onnx",
    "bagging_subspace-binary.onnx",
    "forest_leaves-binary.onnx",
    "calibrated_sigmoid-binary.onnx",
    "xgboost_poisson-regression.onnx",
]


@contextmanager
def quick_and_small():
    start = time.process_time()
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()
    assert time.process_time() - start < 5


@pytest.mark.parametrize(
    "proto",
    [
        graph(regressor([Test(1, 2)], **damage))
        for damage in (
            {"nodes_truenodeids": [9, 0, 0]},
            {"nodes_truenodeids": [-1, 0, 0]},
            {"nodes_truenodeids": [0, 0, 0]},
            {"nodes_truenodeids": [2, 0, 0]},
            {"nodes_falsenodeids": [HUGE, 0, 0]},
            {"nodes_nodeids": [0, 1, 1]},
            {"nodes_treeids": [0, 1, 0]},
            {"nodes_featureids": [1, 0, 0]},
            {"nodes_featureids": [HUGE, 0, 0]},
            {"nodes_values": [0.5]},
            {"nodes_values": [np.nan, 0.0, 0.0]},
            {"nodes_values": [1, 2, 3]},
            {"nodes_modes": ["BRANCH_LEX", "LEAF", "LEAF"]},
            {"nodes_modes": [0, 7, 7]},
            {"target_ids": [0, 1]},
            {"target_treeids": [0, HUGE]},
            {"target_weights": [1.0, np.inf]},
            {"n_targets": HUGE},
            {"n_targets": 0},
        )
    ]
    + [
        graph(regressor([Test(1, 2, [1, 2], "MEMBER")], nodes_falsenodeids=[1, 0, 0, 0])),
        graph(opset5([TREE], tree_roots=[7])),
        graph(opset5([TREE], tree_roots=[0, 0])),
        graph(opset5([TREE], nodes_truenodeids=[0, 0, 2])),
        graph(opset5([TREE], leaf_targetids=[0])),
        graph(regressor([TREE]), width=HUGE),
        graph(regressor([TREE]), inputs=[tensor("X", FLOAT, [HUGE, 1])]),
        graph(op("FeatureVectorizer", "X", "A", domain=ML, inputdimensions=[2**22]), regressor([TREE], "A")),
        graph(op("FeatureVectorizer", "X", "A", domain=ML, inputdimensions=[10**6]), regressor([TREE], "A")),
        graph(op("Tile", "X times", "A"), regressor([TREE], "A"), constants={"times": [1, 2**22]}),
        graph(regressor([TREE], "nowhere")),
        graph(regressor([TREE]), opset=5),
        graph(regressor([TREE], "A"), op("Identity", "Y", "A")),
    ],
)
def test_each_kind_of_damage_is_a_bad_model(proto):
    with quick_and_small(), pytest.raises(BadModel):
        read(proto)


def original(name):
    return graph(opset5([TREE, 5, TREE])).SerializeToString() if name == "opset 5" else specimen(name).data


def test_every_truncation_is_refused():
    data = original("opset 5")
    for size in range(len(data)):
        with pytest.raises(FutureOnnxError):
            read(data[:size])


def mutated(data, rng):
    if rng.random() < 0.4:
        damaged = np.frombuffer(data, np.uint8).copy()
        # Half of these hit the last bytes, which describe the graph and not the trees.
        damaged[rng.integers(rng.choice([0, len(data) - 300]), len(data))] = rng.integers(256)
        return damaged.tobytes()
    proto = onnx.load_from_string(data)
    node = proto.graph.node[rng.integers(len(proto.graph.node))]
    lists = [items for a in node.attribute for items in (a.ints, a.floats, a.strings, a.t.dims) if items]
    numbers = [a.ints for a in node.attribute if a.ints]
    if numbers and rng.random() < 0.6:
        items = numbers[rng.integers(len(numbers))]
        items[rng.integers(len(items))] = ODD_NUMBERS[rng.integers(len(ODD_NUMBERS))]
    else:
        options = [items for items in (*lists, node.attribute, node.input, node.output) if items]
        items = options[rng.integers(len(options))]
        del items[rng.integers(len(items))]
    return proto.SerializeToString()


def use(data, rng):
    """Do all that a job does. Return whether the file was accepted."""
    with suppress(FutureOnnxError):
        model = read(data)
        numbers = rng.integers(0, 4, (len(model.inputs), 20))
        columns = [
            n.astype(str).astype(object) if i.kind == "text" else n
            for i, n in zip(model.inputs, numbers, strict=True)
        ]
        model.verify(columns)
        model.predict(columns)
        edits = [random_edit(e, rng) for e in model.ensembles]
        read(model.patch(edits, "history")).verify(columns, edits)
        return True
    return False


@pytest.mark.parametrize("name", ORIGINALS)
def test_random_damage_raises_only_our_errors(name):
    data, rng = original(name), np.random.default_rng(0)
    assert use(data, rng)
    accepted = []
    for _ in range(40):
        damaged = mutated(data, rng)
        with quick_and_small():
            accepted.append(use(damaged, rng))
    assert not all(accepted)


def test_an_attribute_whose_name_is_not_text_is_refused():
    data = specimen("gbdt-binary.onnx").data
    with pytest.raises(BadModel, match="corrupt"):
        read(data.replace(b"nodes_hitrates", b"nodes_hitrate\x80"))
