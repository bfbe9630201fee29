"""What a patched checkpoint holds, as Treelite's accessors see it."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import treelite

from future_onnx import forget, load
from future_onnx.errors import UnsupportedModel
from future_onnx_converters.treelite.checkpoint import STATISTICS, decode, encode
from tests.converters.checkpoints import altered, build, field, gtil, split, without_impurity
from tests.zoo import make_rows, names, specimen, train


@pytest.mark.parametrize("name", names("treelite"))
def test_our_layout_is_byte_for_byte_that_of_treelite(name):
    data = altered(specimen(name).data, attributes="{}")
    assert encode(decode(data)) == without_impurity(data)


def test_a_written_checkpoint_keeps_its_version_and_no_impurity():
    data = specimen("forest-regression.tl").data
    (e,) = (model := load(data)).ensembles
    patched = model.patch([replace(e, value=2 * e.value)])
    assert patched[:12] == data[:12]
    assert (len(field(data, "impurity")), len(field(patched, "impurity"))) == (e.offsets[1], 0)


def test_version_4_is_written_as_version_4():
    checkpoint = decode(data := specimen("forest-binary.tl").data)
    old = encode(replace(checkpoint, header=replace(checkpoint.header, version=(4, 8, 1))))
    (e,) = (model := load(old)).ensembles
    patched, rows = model.patch([e], "history"), np.zeros((1, e.n_features))
    assert patched[:12] == old[:12] and b"cat_kind" not in patched
    assert np.array_equal(gtil(patched, rows), gtil(data, rows))


def test_an_older_treelite_is_told_to_upgrade(monkeypatch):
    model = load(specimen("forest-binary.tl").data)
    monkeypatch.setattr(treelite, "__version__", "4.8.1")
    with pytest.raises(UnsupportedModel, match="Upgrade Treelite"):
        model.predict(list(np.zeros((5, 1))))


def test_categories_in_the_header_are_read_and_those_of_the_forgotten_leave():
    rows, labels = make_rows("binary", 400)
    towns = ["Zyzzyx"] * 3 + ["Oslo", "Lima", "Bern", "Rome"] * 99 + ["Oslo"]
    table = pd.DataFrame({"a": rows[:, 1], "town": towns, "zip": [99_123] * 3 + [10, 20] * 198 + [10]})
    coded = table.astype({"town": "category", "zip": "category"})
    data = train("xgboost", coded, labels, "treelite", n_estimators=5, enable_categorical=True)[1]
    assert encode(decode(data)) == data
    result = forget(data, *((table[part], labels[part]) for part in np.s_[:3, 3:]), complete=True)
    info = treelite.Model.deserialize_bytes(result.data).categorical_info
    assert info[1] == {
        "categories": ["Bern", "Lima", "Oslo", "Rome", "(removed 0)"],
        "sorted_idx": [4, 0, 1, 2, 3],
    }
    assert info[2] == {"categories": [10, 20, 0], "sorted_idx": [2, 0, 1]}
    assert b"Zyzzyx" in data and b"Zyzzyx" not in result.data


@pytest.mark.parametrize("name", ["forest-binary.tl", "xgboost-multiclass.tl", "lightgbm_steep-binary.tl"])
def test_an_edit_changes_its_own_numbers_and_no_others(name):
    data = specimen(name).data
    model = load(data)
    (e,) = model.ensembles
    threshold, value = e.threshold.copy(), e.value.copy()
    leaf = np.flatnonzero(e.is_leaf)[0]
    threshold[0], value[leaf] = 0.25, value[leaf] / 2 + 0.01
    patched = model.patch([replace(e, threshold=threshold, value=value)])

    before, after = decode(data).fields, decode(patched).fields
    n_changed = {
        name: np.count_nonzero(before[name] != after[name])
        for name in before
        if not name.startswith(STATISTICS) and not name.endswith(("_begin", "_end"))
    }
    leaves = {"leaf_vector": 2} if name.startswith("forest") else {"leaf_value": 1}
    assert {name: n for name, n in n_changed.items() if n} == {"threshold": 1} | leaves
    (written,) = load(patched).ensembles
    for statistic in "count", "weight", "gain":
        np.testing.assert_array_equal(getattr(written, statistic), getattr(e, statistic))
    assert e.gain is not None


def test_history_lives_beside_other_attributes_and_outlasts_later_edits():
    model = load(build([split("<", 0.5, 1.0, 2.0)], attributes={"owner": "équipe"}))
    assert model.history is None
    first = load(model.patch(model.ensembles, '{"version": 1}'))
    assert first.history == '{"version": 1}'
    header = treelite.Model.deserialize_bytes(first.data)
    assert json.loads(header.get_header_accessor().get_field("attributes"))["owner"] == "équipe"
    assert first.patch(first.ensembles, first.history) == first.data
    (e,) = first.ensembles
    assert load(first.patch([replace(e, base=e.base + 1)])).history == first.history


def test_pruning_deletes_the_numbers_of_the_branch():
    secret = split("in", [0x5EC2E7], 1234.5, split("<", 98765.25, 1.0, 2.0), feature=1)
    model = load(build([split(">", 0.5, secret, split("not in", [3], 7.0, 8.0, feature=1))]))
    (e,) = model.ensembles
    traces = [np.uint32(0x5EC2E7).tobytes(), np.float32(1234.5).tobytes(), np.float32(98765.25).tobytes()]
    patched = model.patch([replace(e, roots=e.left[e.roots])])
    assert all(trace in model.data and trace not in patched for trace in traces)
    assert gtil(patched, [[1, 3], [1, 4]]).tolist() == [[8], [7]]
    assert field(patched, "cleft").tolist() == [1, -1, -1]


@pytest.mark.parametrize("op", ["<", "<=", ">", ">="])
def test_a_threshold_between_two_floats_moves_no_row_when_it_is_rounded(op):
    model = load(build([split(op, t, 2.0**i, 0.0) for i, t in enumerate([5.0, 6.0])], n_features=1))
    (e,) = model.ensembles
    threshold = e.threshold.copy()
    threshold[e.roots] = 0.1, 0.7  # float32 rounds one up and one down
    near = np.float32([0.1, 0.7])
    rows = np.concatenate([near, np.nextafter(near, 1), np.nextafter(near, 0)]).astype(np.float64)
    test = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}[op]
    scores = gtil(model.patch([replace(e, threshold=threshold)]), rows[:, None])
    np.testing.assert_array_equal(scores[:, 0], test(rows, 0.1) + 2 * test(rows, 0.7))


def test_nodes_in_any_order_and_nodes_that_nothing_reaches():
    data = build([split("<", 0.0, split("<", -1.0, 1.0, 2.0), split("<", 1.0, 3.0, 4.0))], n_features=1)
    # 0 -> (5, 6) and 5 -> (1, 2); nodes 3 and 4 are left over, with nonsense in them.
    data = altered(
        data, 0, cleft=[5, -1, -1, 99, -1, 1, -1], cright=[6, -1, -1, 3, -1, 2, -1],
        node_type=[1, 0, 0, 9, 0, 1, 0], cmp=[2, 0, 0, 9, 0, 2, 0],
        split_index=[0, -1, -1, 2**31 - 1, -1, 0, -1],
        threshold=[0, 0, 0, np.nan, 0, -1, 0], leaf_value=[0, 1, 2, 0, np.inf, 0, 3],
    )  # fmt: skip
    model, rows = load(data), [[-2], [-0.5], [1]]
    (e,) = model.ensembles
    model.verify(list(np.transpose(rows)))
    assert e.n_nodes == 5
    assert np.all((e.left > np.arange(5))[~e.is_leaf])
    assert gtil(model.patch([replace(e, value=10 * e.value)]), rows).tolist() == [[10], [20], [30]]


def test_an_ensemble_of_another_model_is_not_an_edit():
    model, other = (load(specimen(name).data) for name in ("forest-binary.tl", "extra-binary.tl"))
    with pytest.raises(ValueError, match="keep the nodes"):
        model.patch(other.ensembles)
