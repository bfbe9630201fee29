"""Triton model folders. The layouts are those of its onnxruntime and FIL backends."""

import shutil
from pathlib import Path

import pytest

from converters import load
from tests.cli.running import ROWS, contents, error_code, run, run_json

pytestmark = pytest.mark.usefixtures("workspace")


def repository(source, name, config=""):
    for version in ("2", "10"):
        Path("churn", version, name).parent.mkdir(parents=True)
        shutil.copy(source, Path("churn", version, name))
    Path("churn/config.pbtxt").write_text(config)


@pytest.mark.parametrize(
    ("source", "name", "config"),
    [
        ("model.onnx", "model.onnx", 'platform: "onnxruntime_onnx"'),
        ("model.onnx", "model.onnx/model.onnx", '# default_model_filename: "old.onnx"'),
        ("model.onnx", "forest.onnx", 'backend: "onnxruntime"\ndefault_model_filename: "forest.onnx"'),
        ("model.tl", "checkpoint.tl", 'backend: "fil"'),
    ],
)
def test_the_next_version_is_added_and_nothing_else_changes(source, name, config):
    repository(source, name, config)
    Path("churn/10/engine.cache").write_text("compiled from the old model")
    Path("churn/011").mkdir()
    before = contents("churn")
    assert run_json(f"forget churn {ROWS}")["output"] == str(Path("churn/11"))
    run(f"forget {source} {ROWS} -o plain")
    assert [data for data in contents("churn/11").values() if data] == [Path("plain").read_bytes()]
    assert load(Path("churn/11", name)).history
    assert {path: data for path, data in contents("churn").items() if path.parts[0] != "11"} == before


def test_a_retry_adds_no_version_and_the_next_request_builds_on_the_last():
    repository("model.tl", "checkpoint.tl")
    first = f"forget churn {ROWS} --request-id T-1 --report r.json"
    run(first)
    assert run_json(first)["status"] == "already_applied"
    Path("next.csv").write_text("".join(Path("retain.csv").read_text().splitlines(keepends=True)[:40]))
    assert run_json("forget churn --forget next.csv --request-id T-2")["output"] == str(Path("churn/12"))
    assert [entry["id"] for entry in run_json("inspect churn")["history"]["requests"]] == ["T-1", "T-2"]


def test_a_version_appears_whole(monkeypatch):
    repository("model.onnx", "model.onnx")
    visible = []
    monkeypatch.setattr("os.fsync", lambda _: visible.append(Path("churn/11").exists()))
    run(f"forget churn {ROWS}")
    assert visible == [False]


def test_a_pinned_version_policy_is_pointed_out():
    repository("model.onnx", "model.onnx", "version_policy: { specific: { versions: [10] } }")
    assert "version_policy" in run(f"forget churn {ROWS}").stderr


def test_a_native_fil_model_is_sent_to_convert():
    Path("native.json").write_text('{"learner": {}}')
    repository("native.json", "xgboost.json")
    assert "future-onnx convert" in run(f"forget churn {ROWS}", 2).stderr


def test_the_configuration_cannot_name_a_file_outside_the_version():
    repository("model.onnx", "model.onnx", 'default_model_filename: "../../model.onnx"')
    assert error_code(f"forget churn {ROWS}") == "bad_model"
