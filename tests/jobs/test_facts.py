"""What the user states of the training reaches the method, from the command, Python and a manifest."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import future_onnx
from future_onnx.errors import BadData, BadUsage
from future_onnx.evidence import Report
from future_onnx.unlearn.options import Options
from tests.cli.running import ROWS, run, run_json
from tests.evidence.test_report import Page, validate
from tests.zoo import specimen

pytestmark = pytest.mark.usefixtures("workspace")

FLAGS = (
    "--trained-rows 2400 --objective Quantile:0.9 --shrinkage 0.05 --class-weights 1,2.5 --row-sampling 0.8"
)
STATED = Options(
    trained_rows=2400, objective="quantile:0.9", shrinkage=0.05, class_weights=(1, 2.5), row_sampling=0.8
)


def weighted(name):
    """The weight stands first, where a feature would be taken from, and can be told from the row."""
    table = pd.read_csv(f"{name}.csv", dtype={"customer_id": str})
    table.insert(0, "exposure", table.age / 4)
    return table


def test_flags_reach_the_method_and_the_report(method):
    run(f"forget model.onnx {ROWS} {FLAGS} --report r.json")
    assert method.calls[0].options == STATED
    report = Report.read("r.json")
    validate(report.document)
    assert "class_weights 1.0,2.5" in Page(report.to_html()).text


def test_each_model_of_a_manifest_has_its_own_facts(method, monkeypatch):
    monkeypatch.setattr("future_onnx.jobs.fleet.LocalProcesses", ThreadPoolExecutor)
    weighted("train").to_csv("train.csv", index=False)
    Path("fleet.toml").write_text(
        'request_id = "T-1"\nforget_ids = "forget_ids.txt"\ndata = "train.csv"\nid_column = "customer_id"\n'
        'trained_rows = 2400\nclass_weights = "balanced"\nweight_column = "exposure"\n'
        '[[model]]\npath = "model.onnx"\n'
        '[[model]]\npath = "model.tl"\nobjective = "quantile:0.9"\nshrinkage = 0.05\nrow_sampling = 0.8\n'
        "class_weights = {1 = 2.5}\n"
    )
    future_onnx.fleet("fleet.toml", workers=1, dry_run=True)
    assert [call.options for call in method.calls] == [
        Options(trained_rows=2400, class_weights="balanced"),
        STATED,
    ]
    assert all(call.forget.weights is not None for call in method.calls)


@pytest.mark.parametrize(
    "weights", [[1, 3], np.array([1, 3]), {"plus": 3}, {"plus": 3, "basic": 1}, pd.Series({"plus": 3.0})]
)
def test_class_weights_come_in_the_order_of_the_classes(method, weights):
    model = specimen("forest_zipmap-binary.onnx")
    future_onnx.forget(model.data, model.table()[:40], class_weights=weights)
    assert method.calls[0].options.class_weights == (1, 3)


@pytest.mark.parametrize(
    ("name", "message"),
    [("forest_zipmap-binary.onnx", "model lacks"), ("forest-regression.tl", "classifiers")],
)
def test_a_weight_for_no_class_is_refused(name, message):
    model = specimen(name)
    with pytest.raises(BadUsage, match=message):
        future_onnx.forget(model.data, model.table()[:40], class_weights={"gold": 2})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("trained_rows", [0, 2.5, "many"]),
        ("objective", ["", "quantile:", "quantile:high", 3]),
        ("shrinkage", [0, -0.1, np.nan]),
        ("row_sampling", [0, 1.5, True, "0.5"]),
        ("class_weights", ["even", "1,", "1,-2", "1,inf", [], 3, [[1, 2]], {0: "heavy"}]),
    ],
)
def test_bad_values_are_refused_before_the_model_is_read(name, values):
    for value in values:
        with pytest.raises(BadUsage, match=f"^{name} must be"):
            future_onnx.forget("absent.onnx", "forget.csv", **{name: value})


@pytest.mark.parametrize("by_id", [False, True])
def test_weights_stay_with_their_rows_through_sampling(method, by_id):
    tables = {"forget": weighted("forget"), "retain": weighted("retain")}
    if by_id:
        tables = {"data": weighted("train"), "forget_ids": "forget_ids.txt", "id_column": "customer_id"}
    result = future_onnx.forget(
        "model.onnx", **tables, holdout="holdout.csv", weight_column="exposure", max_rows=500
    )
    [call] = method.calls
    groups = call.forget, call.retain, call.retain.everyone()
    assert list(map(len, groups)) == [240, 500, 2160]
    for rows in groups:
        np.testing.assert_array_equal(rows.weights, rows.features[:, 0] / 4)
    assert (result.binding.columns[0], result.binding.ignored) == ("age", ())
    assert "weight: exposure" in str(result.binding)


@pytest.mark.parametrize("cell", [-1234.5, np.nan, np.inf])
def test_a_bad_weight_is_placed_and_not_quoted(cell):
    table = weighted("forget")
    table.loc[6, "exposure"] = cell
    table.to_csv("bad.csv", index=False)
    error = run_json("forget model.onnx --forget bad.csv --weight-column exposure", 2)["error"]
    assert error["message"].startswith("--forget, line 8: exposure is empty, negative or infinite")
    assert "1234" not in error["message"]


def test_the_weight_column_is_in_every_training_table_and_has_no_other_role():
    with pytest.raises(BadData, match="--retain lacks the --weight-column"):
        future_onnx.forget("model.onnx", weighted("forget"), "retain.csv", weight_column="exposure")
    with pytest.raises(BadData, match="--weight-column names absent"):
        future_onnx.forget("model.onnx", "forget.csv", weight_column="absent")
    with pytest.raises(BadUsage, match="also an input, the label"):
        future_onnx.forget("model.onnx", "forget.csv", weight_column="label", label="label")
