"""What the real exporters write is read, verified, patched and verified again."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, Int64TensorType, StringTensorType
from sklearn import ensemble as trees
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from future_onnx.errors import FutureOnnxError, RuntimeMismatch, UnsupportedModel
from future_onnx.trees import routing
from future_onnx.trees.ensemble import Link, Split
from future_onnx.trees.restructure import tidy
from future_onnx_converters.onnx import read
from tests.converters.onnx_graphs import random_edit, run
from tests.zoo import make_rows, names, specimen, train

X = np.random.default_rng(0).normal(size=(150, 4)).astype(np.float32)
VALUES = X[:, 0] + 2 * X[:, 1]
TWO, THREE = (VALUES > 0) * 1, np.digitize(VALUES, [-1, 1])


def forest():
    return trees.RandomForestClassifier(3, max_depth=4, random_state=0)


def booster():
    return trees.GradientBoostingClassifier(n_estimators=3, random_state=0)


def boosted_values():
    return trees.GradientBoostingRegressor(n_estimators=3, random_state=0)


def export(estimator, y, rows=X, inputs=None, **options):
    example = None if inputs else rows[:1]
    opsets = {"": 17, "ai.onnx.ml": 3}
    return to_onnx(
        estimator.fit(rows, y), example, initial_types=inputs, options=options, target_opset=opsets
    )


def check_round_trip(model, columns):
    model.verify(columns)
    assert model.patch([replace(e) for e in model.ensembles]) == model.data
    edits = [random_edit(e, np.random.default_rng(0)) for e in model.ensembles]
    patched = read(model.patch(edits))
    patched.verify(columns, edits)
    assert [e.n_nodes for e in patched.ensembles] == [np.sum(e.depth >= 0) for e in edits]
    assert [e.link for e in patched.ensembles] == [e.link for e in edits]
    assert len(patched.data) <= len(model.data)
    with pytest.raises(RuntimeMismatch):
        patched.verify(columns, model.ensembles)
    return patched


@pytest.mark.parametrize("name", names("onnx"))
def test_every_export_survives_an_edit(name):
    found = specimen(name)
    model = read(found.data)
    assert model.task == found.task
    check_round_trip(model, found.columns)


@pytest.mark.parametrize("name", names("onnx", faithful=True))
def test_predictions_are_those_of_the_training_library(name):
    found = specimen(name)
    model = read(found.data)
    prediction, expected = model.predict(found.columns), found.expected()
    np.testing.assert_allclose(prediction.scores, expected, rtol=1e-4, atol=1e-5)
    if model.classes:
        assert model.classes == tuple(found.fitted.classes_)
        clear = np.diff(np.sort(expected), axis=1)[:, -1] > 1e-4
        assert np.array_equal(prediction.decisions[clear], expected.argmax(axis=1)[clear])


@pytest.mark.parametrize(
    ("name", "link"),
    [
        ("forest-binary.onnx", Link.PROBABILITY),
        ("gbdt_raw-binary.onnx", Link.LOGISTIC),
        ("catboost-binary.onnx", Link.LOGISTIC),
        ("xgboost-multiclass.onnx", Link.SOFTMAX),
        ("xgboost_poisson-regression.onnx", Link.EXP),
        ("lightgbm_split-regression.onnx", Link.IDENTITY),
        ("bagging_subspace-binary.onnx", Link.PROBABILITY),
    ],
)
def test_one_ensemble_gives_the_final_scores(name, link):
    found = specimen(name)
    model = read(found.data)
    assert [e.link for e in model.ensembles] == [link]
    ours = routing.predict(model.ensembles[0], model.features(found.columns))
    np.testing.assert_allclose(ours, found.expected(), rtol=1e-4, atol=1e-5)


def test_adaboost_is_one_averaged_ensemble_and_folds_are_separate():
    (boosted,) = read(specimen("adaboost-binary.onnx").data).ensembles
    assert boosted.averaged
    assert boosted.n_trees == 5
    calibrated = read(specimen("calibrated_sigmoid-binary.onnx").data)
    assert len(calibrated.ensembles) == 2
    assert any("calibration" in line for line in calibrated.fitted_data)


@pytest.mark.parametrize("name", ["forest-binary.onnx", "pipeline-binary.onnx", "catboost-multiclass.onnx"])
def test_moving_thresholds_changes_nothing_else(name):
    model = read(specimen(name).data)
    (e,) = model.ensembles
    node = np.flatnonzero(e.has_threshold)[3]
    threshold = e.threshold.copy()
    threshold[node] = 12.25
    before, after = (
        onnx.load_from_string(d) for d in (model.data, model.patch([replace(e, threshold=threshold)]))
    )
    (values,) = (a for n in before.graph.node for a in n.attribute if a.name == "nodes_values")
    values.floats[node] = 12.25
    assert after.SerializeToString() == before.SerializeToString()


def test_a_catboost_bias_that_the_runtime_misreads_is_pointed_out():
    assert any(
        "boost_from_average" in line for line in read(specimen("catboost_bias-binary.onnx").data).notices
    )
    assert not read(specimen("catboost-binary.onnx").data).notices


def test_lightgbm_chains_become_membership_tests():
    found = specimen("lightgbm_categories-binary.onnx")
    (e,) = read(found.data).ensembles
    assert e.n_nodes == sum(2 * t["num_leaves"] - 1 for t in found.fitted.booster_.dump_model()["tree_info"])
    assert np.diff(e.category_offsets)[e.split == Split.MEMBER].max() > 1


def test_leaf_and_path_outputs_follow_an_edit():
    model = read(export(forest(), TWO, zipmap=False, decision_leaf=True, decision_path=True))
    (e,) = model.ensembles
    edit = random_edit(e, np.random.default_rng(1))
    _, _, paths, leaves = run(model.patch([edit]), X)
    written = tidy(edit)
    expected = routing.route(written, X.astype(float)).T - written.offsets[:-1]
    assert np.array_equal(leaves, expected)
    assert all(path[leaf] == "1" for path, leaf in zip(paths.ravel(), expected.ravel(), strict=True))


@pytest.mark.parametrize(
    ("estimator", "y", "options", "n_ensembles"),
    [
        (forest(), 4 * TWO + 3, {}, 1),
        (forest(), THREE, {"zipmap": "columns"}, 1),
        (booster(), THREE, {"raw_scores": True}, 1),
        (trees.BaggingClassifier(n_estimators=3, random_state=0), np.array(["a", "b", "c"])[THREE], {}, 1),
        (trees.BaggingClassifier(booster(), 2, random_state=0), TWO, {}, 2),
        (trees.BaggingRegressor(boosted_values(), 2, max_features=0.6, random_state=0), VALUES, {}, 2),
        (trees.RandomForestRegressor(2, max_depth=3, random_state=0), X[:, :2], {}, 1),
        (CalibratedClassifierCV(make_pipeline(PCA(3), booster()), cv=2), TWO, {}, 2),
    ],
)
def test_other_arrangements(estimator, y, options, n_ensembles):
    model = read(export(estimator, y, **options))
    assert len(model.ensembles) == n_ensembles
    prediction = model.predict(list(X.T))
    expected = estimator.predict_proba(X) if model.classes else estimator.predict(X).reshape(len(X), -1)
    np.testing.assert_allclose(prediction.scores, expected, atol=1e-5)
    assert model.classes == tuple(getattr(estimator, "classes_", ()))
    check_round_trip(model, list(X.T))


def test_raw_columns_go_through_the_pipeline():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": X[:, 0], "visits": rng.integers(0, 9, len(X)), "note": X[:, 2]})
    table["city"], table["plan"] = rng.choice(["Oslo", "Lima"], len(X)), rng.choice(["a", "b", "c"], len(X))
    table = table.astype({"city": object, "plan": object})
    fill = SimpleImputer(missing_values="", strategy="constant", fill_value="none")
    columns = make_column_transformer(
        (make_pipeline(fill, OneHotEncoder()), ["city"]),
        (OrdinalEncoder(), ["plan"]),
        (StandardScaler(), ["visits", "age"]),
    )
    types = FloatTensorType, Int64TensorType, FloatTensorType, StringTensorType, StringTensorType
    inputs = [(name, kind([None, 1])) for name, kind in zip(table, types, strict=True)]
    model = read(export(make_pipeline(columns, forest()), TWO, table, inputs))

    assert [(i.name, i.kind, i.feature, i.used) for i in model.inputs] == [
        ("age", "float", 4, True),
        ("visits", "integer", 3, True),
        ("note", "float", None, False),
        ("city", "text", None, True),
        ("plan", "text", None, True),
    ]
    assert model.inputs[3].categories == {"Oslo", "Lima"}
    assert any(line.startswith("OneHotEncoder") for line in model.fitted_data)
    assert "Oslo" not in repr((model.fitted_data, model.inputs))
    raw = [table[name].to_numpy() for name in table]
    np.testing.assert_allclose(model.features(raw), columns.transform(table), atol=1e-5)
    check_round_trip(model, raw)

    raw[3] = np.full(len(X), "Jane Secret", object)
    with pytest.raises(FutureOnnxError, match="OneHotEncoder") as caught:
        model.predict(raw)
    assert "Secret" not in str(caught.value)
    assert caught.value.__context__ is None


def test_a_dictionary_input_is_one_column_for_each_key():
    records = pd.DataFrame(X[:, :2], columns=["height", "weight"]).to_dict("records")
    pipeline = make_pipeline(DictVectorizer(sparse=False), forest())
    inputs = [("X", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    model = read(export(pipeline, TWO, records, inputs))
    assert [i.name for i in model.inputs] == ["height", "weight"]
    np.testing.assert_allclose(
        model.predict(list(X.T[:2])).scores, pipeline.predict_proba(records), atol=1e-6
    )
    check_round_trip(model, list(X.T[:2]))


@pytest.mark.parametrize(
    ("estimator", "y", "cause"),
    [
        (forest(), np.column_stack([THREE, THREE[::-1]]), "multi-output"),
        (MultiOutputClassifier(forest()), np.column_stack([TWO, TWO[::-1]]), "multi-output"),
        (MultiOutputRegressor(boosted_values()), X[:, :2], "several targets"),
        (OneVsRestClassifier(forest()), THREE, "against-the-rest"),
        (trees.StackingClassifier([("a", forest())], forest(), cv=2), TWO, "stacking"),
        (trees.StackingClassifier([("a", forest())], cv=2), TWO, "another kind"),
        (LogisticRegression(), TWO, "no TreeEnsemble"),
    ],
)
def test_other_models_are_refused_by_name(estimator, y, cause):
    options = {} if isinstance(estimator, MultiOutputRegressor) else {"zipmap": False}
    with pytest.raises(UnsupportedModel, match=cause):
        read(export(estimator, y, **options))


def test_an_isolation_forest_is_refused_by_name():
    with pytest.raises(UnsupportedModel, match="isolation forest"):
        read(specimen("isolation-binary.onnx").data)


def test_reading_imports_neither_onnx_nor_its_runtime(samples):
    script = (
        "import sys; from future_onnx_converters.onnx import read; read(open(sys.argv[1], 'rb').read());"
        "assert not {'onnx', 'onnxruntime'} & set(sys.modules); import onnx; onnx.load(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, samples / "model.onnx"], check=True)


def test_a_multi_target_xgboost_export_is_refused_for_what_it_is():
    rows, labels = make_rows("regression", 200)
    fitted, data = train("xgboost", rows, np.column_stack([labels, rows[:, 0]]), "onnx", n_estimators=3)
    assert not np.allclose(run(onnx.load_from_string(data), rows)[0], fitted.predict(rows), atol=1)
    with pytest.raises(UnsupportedModel, match="one model for each target"):
        read(data)


@pytest.mark.parametrize(
    ("trainer", "settings", "has_exp", "link"),
    [
        ("hist", {"loss": "poisson"}, False, Link.EXP),
        ("hist", {}, True, Link.IDENTITY),
        ("gbdt", {}, True, Link.IDENTITY),
    ],
)
def test_skl2onnxs_own_log_link_is_told_from_a_target_that_was_logged(trainer, settings, has_exp, link):
    proto = onnx.load_from_string(train(trainer, *make_rows("regression", 200), **settings)[1])
    if has_exp:
        proto.graph.node.append(onnx.helper.make_node("Exp", [proto.graph.output[0].name], ["amount"]))
        proto.graph.output[0].name = "amount"
    model = read(proto)
    assert (model.ensembles[0].link, model.omitted_links) == (link, ())


def test_an_older_skl2onnx_may_have_left_the_link_out():
    proto = onnx.load_from_string(train("hist", *make_rows("regression", 200))[1])
    proto.producer_version = "1.20.0"
    assert read(proto).omitted_links == (Link.EXP,)
