"""A damaged checkpoint is refused before Treelite sees it, or else is a model that Treelite can run."""

import tracemalloc

import numpy as np
import pytest

from future_onnx import load
from future_onnx.errors import BadModel, FutureOnnxError, UnsupportedModel
from tests.converters.checkpoints import altered, build, split, version_3_stumps

# Nodes: 0 -> (1, 4), 1 -> (2, 3).
TREE = split("<", 0.5, split("in", [1, 3], 1.0, 2.0, feature=1), 3.0)
VECTORS = split("<=", 0.5, [0.2, 0.3, 0.5], [1.0, 0.0, 0.0])
FILES = {
    "scalars": lambda: build([TREE, TREE], postprocessor="sigmoid", task="kBinaryClf"),
    "vectors": lambda: build([VECTORS] * 2, task="kMultiClf", n_classes=3, average=True, precision="float64"),
    "version 3": lambda: version_3_stumps([(1, 0), (0, 0), (0, 2)], postprocessor="softmax"),
}
HUGE = 2**31 - 1


@pytest.mark.parametrize(
    ("file", "tree", "fields", "fault"),
    [
        ("scalars", 0, {"cleft": [1, 5, -1, -1, -1]}, "not in its tree"),
        ("scalars", 1, {"cleft": [1, -2, -1, -1, -1]}, "not in its tree"),
        ("scalars", 1, {"cright": [HUGE, 3, -1, -1, -1]}, "not in its tree"),
        ("scalars", 1, {"cright": [-1, 3, -1, -1, -1]}, "not in its tree"),
        ("scalars", 0, {"cleft": [1, 0, -1, -1, -1]}, "cycle"),
        ("scalars", 0, {"cleft": [1, 1, -1, -1, -1]}, "cycle"),
        ("scalars", 0, {"cleft": [1, 4, -1, -1, -1]}, "two parents"),
        ("scalars", 0, {"cleft": [1, 3, -1, -1, -1]}, "two parents"),
        ("scalars", 0, {"threshold": [0.5]}, "threshold does not have one entry"),
        ("scalars", 0, {"gain": [0.5]}, "gain does not have one entry"),
        ("scalars", 0, {"num_nodes": [6]}, "one entry for each node"),
        ("scalars", 0, {"num_nodes": [HUGE]}, "limit is 50,000,000"),
        ("scalars", 0, {"split_index": [2, 1, 0, 0, 0]}, "feature that does not exist"),
        ("scalars", 0, {"split_index": [-1, 1, 0, 0, 0]}, "feature that does not exist"),
        ("scalars", 0, {"cmp": [0] * 5}, "no known test"),
        ("scalars", 0, {"node_type": [0] * 5}, "no known test"),
        ("scalars", 0, {"threshold": [np.nan] * 5}, "not a number"),
        ("scalars", 0, {"leaf_value": [np.inf] * 5}, "not a finite number"),
        ("scalars", 0, {"category_list_end": [0, 2**40, 0, 0, 0]}, "category_list is out of range"),
        ("scalars", 0, {"category_list_begin": [0, 2**63, 0, 0, 0]}, "category_list is out of range"),
        ("vectors", 1, {"leaf_vector_end": [0, 3, 9]}, "leaf_vector is out of range"),
        ("vectors", 1, {"leaf_vector_end": [0, 3, 5]}, "shape that its header declares"),
        ("scalars", None, {"class_id": [0, 1]}, "output that does not exist"),
        ("scalars", None, {"class_id": [0, -1]}, "shape that its header declares"),
        ("scalars", None, {"class_id": [0]}, "lengths in its header"),
        ("scalars", None, {"num_class": [HUGE]}, "limit is 2,000"),
        ("scalars", None, {"num_class": [0]}, "no outputs"),
        ("scalars", None, {"num_feature": [HUGE]}, "limit is 1,048,576"),
        ("scalars", None, {"sigmoid_alpha": [0]}, "sigmoid_alpha"),
        ("vectors", None, {"base_scores": [0]}, "base score for each class"),
        ("vectors", None, {"leaf_vector_shape": [1, HUGE]}, "one for each class"),
        ("scalars", None, {"attributes": "[" * 100_000}, "JSON object"),
        ("scalars", None, {"attributes": '{"future_onnx.history": 1}'}, "not text"),
        ("scalars", None, {"attributes": '{"future_onnx.classes": ["a", "a"]}'}, "label for each class"),
    ],
)
def test_each_fault_is_named(file, tree, fields, fault):
    with pytest.raises(BadModel, match=fault):
        load(altered(FILES[file](), tree, **fields))


@pytest.mark.parametrize("file", FILES)
def test_every_truncation_and_trailing_bytes_are_refused(file):
    data = FILES[file]()
    for damaged in [data[:length] for length in range(len(data))] + [data + b"\0"]:
        with pytest.raises(BadModel):
            load(damaged)


def test_extension_fields_are_refused_since_they_may_describe_rows():
    with pytest.raises(UnsupportedModel, match="extension fields"):
        load(FILES["scalars"]().replace(b"impurity", b"row_keys"))


@pytest.mark.parametrize("file", FILES)
def test_a_huge_number_at_any_offset_allocates_nothing_huge(file):
    data = FILES[file]()
    load(data)
    tracemalloc.start()
    try:
        for offset in range(len(data) - 4):
            try:
                load(data[:offset] + b"\xff\xff\xff\x7f" + data[offset + 4 :])
            except FutureOnnxError:
                continue
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore:.*newer Treelite version")
@pytest.mark.parametrize("file", FILES)
def test_whatever_survives_random_damage_scores_as_treelite_does(file):
    data, rng = FILES[file](), np.random.default_rng(0)
    column = np.array([0, 1, 3, -1, np.nan])
    n_trials, n_accepted = 600, 0
    for _ in range(n_trials):
        damaged = np.frombuffer(data, np.uint8).copy()
        places = rng.integers(len(data), size=rng.integers(1, 4))
        damaged[places] = rng.choice([0, 1, 2, 3, 5, 0x7F, 0x80, 0xFF], len(places))
        try:
            model = load(damaged.tobytes())
        except FutureOnnxError:
            continue
        n_accepted += 1
        columns = [column] * len(model.inputs)
        model.verify(columns)
        load(model.patch(model.ensembles, "history")).verify(columns, model.ensembles)
    assert 0.05 < n_accepted / n_trials < 0.95
