"""Regressors with several targets, here in units that differ ten-thousandfold."""

import io
import json
from functools import cache
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import r2_score

import future_onnx
from future_onnx.errors import BadData
from future_onnx.evidence.predictions import Scored
from future_onnx.evidence.report import SCHEMA
from tests.cli.running import ROWS, run, run_json
from tests.converters.onnx_graphs import Test, graph, opset5
from tests.zoo import export

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1600, 4)).astype(np.float32)
Y = (X[:, :1] + 0.5 * X[:, 1:3] + RANDOM.normal(0, 0.7, (1600, 2))) * [1, 10_000]
PARTS = {"forget": slice(150), "retain": slice(150, 1000), "holdout": slice(1000, None)}
TABLE = pd.DataFrame(X, columns=list("abcd")).assign(days=Y[:, 0], price=Y[:, 1])
LABELLED = f"{ROWS} --holdout holdout.csv --label days,price"


@cache
def trained(start=0):
    forest = RandomForestRegressor(30, random_state=start).fit(X[start:1000], Y[start:1000])
    return forest, export(forest, 4, "onnx")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("two.onnx").write_bytes(trained()[1])
    for name, part in PARTS.items():
        TABLE[part].to_csv(f"{name}.csv", index=False)


def test_inspect_and_predict_show_every_target():
    assert run_json("inspect two.onnx")["n_targets"] == 2
    TABLE[list("abcd")].to_csv("plain.csv", index=False)
    printed = pd.read_csv(io.StringIO(run("predict two.onnx plain.csv").stdout))
    assert list(printed) == ["prediction_1", "prediction_2"]
    np.testing.assert_allclose(printed / Y.std(axis=0), trained()[0].predict(X) / Y.std(axis=0), atol=1e-4)


@pytest.mark.parametrize("unit", [1e-4, 1])
def test_each_target_is_forgotten_as_retraining_would(unit):
    y = Y * [1, unit]
    original, retrained = (
        RandomForestRegressor(30, random_state=n).fit(X[n:1000], y[n:1000]) for n in (0, 150)
    )
    result = future_onnx.forget(export(original, 4, "onnx"), **{k: (X[v], y[v]) for k, v in PARTS.items()})
    after = future_onnx.predict(result.data, X).scores
    ours, theirs = (np.abs(p - y)[:150].mean(axis=0) for p in (after, retrained.predict(X)))
    np.testing.assert_allclose(ours, theirs, rtol=0.25)
    assert result.exit_code == 0


def test_the_report_is_valid_and_weighs_targets_alike():
    TABLE[:20].to_csv("few.csv", index=False)
    TABLE[:1000].to_csv("train.csv", index=False)
    rows = "--forget few.csv --data train.csv --holdout holdout.csv"
    run(f"forget two.onnx {rows} --label days,price --report r.json")
    report = json.loads(Path("r.json").read_text())
    jsonschema.validate(report, json.loads(SCHEMA.read_text()))
    after = future_onnx.predict("two.unlearned.onnx", X[1000:]).scores
    assert report["evidence"]["others"]["score"]["after"] == pytest.approx(r2_score(Y[1000:], after))


def test_audit_tells_a_retrained_model_from_an_untouched_one():
    Path("retrained.onnx").write_bytes(trained(150)[1])
    run(f"audit two.onnx retrained.onnx {LABELLED} --strict --report report.html")
    assert "Each target alone" in Path("report.html").read_text()
    run(f"audit two.onnx two.onnx {LABELLED} --retrained retrained.onnx", 1)
    Path("one.onnx").write_bytes(export(RandomForestRegressor(2).fit(X, Y[:, 0]), 4, "onnx"))
    assert "number of targets" in run(f"audit two.onnx one.onnx {LABELLED}", 2).stderr


def test_frames_and_pairs_give_the_same_model():
    named = future_onnx.forget("two.onnx", TABLE[:20], data=TABLE[:1000], label=["days", "price"])
    paired = future_onnx.forget("two.onnx", (X[:20], Y[:20]), (X[20:1000], Y[20:1000]))
    assert named.model.data == paired.model.data != trained()[1]
    with pytest.raises(BadData, match="2-D y"):
        future_onnx.forget("two.onnx", (X[:20], Y[:20, 0]))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("", "--label A,B"),
        ("--label days", "--label A,B"),
        ("--label days,price,a", "--label A,B"),
        ("--label days,days", "twice"),
        ("--label days,cost", "cost, which is not a column"),
        ("--label price,days", "another order"),
    ],
)
def test_wrong_labels_are_refused(flag, message):
    assert message in run(f"forget two.onnx {ROWS} {flag}", 2).stderr


def test_a_fault_in_the_small_target_is_found():
    with pytest.raises(BadData, match="one of the targets"):
        future_onnx.forget("two.onnx", (X[:20], Y[:20]), (X[20:], np.c_[-Y[20:, 0], Y[20:, 1]]))
    with pytest.raises(BadData, match="days is empty"):
        future_onnx.forget("two.onnx", TABLE[:9].assign(days=[1.0] * 8 + [np.nan]), label="days,price")


def test_figures_do_not_depend_on_units():
    before, after = Y + RANDOM.normal(size=(2, *Y.shape)) * Y.std(axis=0)
    given, rescaled = (Scored(False, Y * unit, before * unit, after * unit) for unit in (1, [1e6, 1e-6]))
    np.testing.assert_allclose(given.fit(given.after), rescaled.fit(rescaled.after))
    assert given.movement(before, after) == pytest.approx(rescaled.movement(rescaled.before, rescaled.after))


def test_an_opset_5_leaf_keeps_its_one_target():
    model = graph(opset5([Test({0: 5.0}, {1: 7.0}, value=0)], n_targets=2))
    rows = X[:200, :1]
    before = future_onnx.predict(model, rows).scores
    labels = before + np.random.default_rng(0).normal(0, 0.1, before.shape)
    labels[:20] += 1
    result = future_onnx.forget(model, (rows[:20], labels[:20]), (rows[20:], labels[20:]))
    after = future_onnx.predict(result.data, rows).scores
    assert (after[before == 0] == 0).all()
    assert (after[before != 0] < before[before != 0]).all()
