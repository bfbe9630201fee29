"""Tiny runs of the benchmarks, on the samples under Adult's name."""

import gzip
from importlib import import_module

import numpy as np
import pytest

from benchmarks.__main__ import BENCHMARKS, SPEED_PARTS, main
from benchmarks.datasets import SAMPLES
from benchmarks.grid.cases import cases
from benchmarks.recipes import RECIPES
from benchmarks.requests import request_ends
from benchmarks.workspace import Workspace
from future_onnx.unlearn import constants


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmarks")
    (folder / "adult.csv.gz").write_bytes(gzip.compress((SAMPLES / "retain.csv").read_bytes()))
    return folder


@pytest.fixture
def table(folder, capsys, monkeypatch):
    """Run a benchmark, and return its table's rows as dictionaries."""
    monkeypatch.setitem(RECIPES, "xgboost", ("xgboost", {"n_estimators": 30, "n_jobs": 1}))

    def run(*arguments):
        main([*arguments, "--data", str(folder), "--cache", str(folder / "cache")])
        lines = capsys.readouterr().out.splitlines()
        header, *rows = (line[2:-2].split(" | ") for line in lines if line.startswith("| "))
        return [dict(zip(header, row, strict=True)) for row in rows]

    return run


def test_quality_tells_forgetting_from_not_and_resumes(table, folder):
    command = "quality", "--only", "adult:xgboost:20%", "--plot", str(folder / "grid.png")
    rows = table(*command)
    left = {row["Method"]: float(row["Left"]) for row in rows}
    assert list(left) == ["untouched", "retrained", "refresh", "future", "calibrated"]
    assert left["untouched"] == 1
    assert abs(left["retrained"]) < 0.3
    assert abs(left["calibrated"]) < left["refresh"] < 1
    assert (folder / "grid.png").read_bytes().startswith(b"\x89PNG")

    def written():
        return {path.name: path.stat().st_mtime_ns for path in (folder / "cache").glob("*/20%/*")}

    before = written()
    assert table(*command) == rows
    table(*command, "--redo", "calibrated")
    assert [name for name, time in written().items() if time != before[name]] == ["calibrated"]


@pytest.mark.parametrize("name", [*BENCHMARKS, *(f"speed.{part}" for part in SPEED_PARTS)])
def test_each_benchmark_that_the_command_offers_loads(name):
    assert callable(import_module(f"benchmarks.{name}").run)


def test_the_grids_halves_share_no_case(folder):
    workspace = Workspace(folder, folder / "cache")
    tuning, evaluation = ({str(case) for case in cases(workspace, half)} for half in ("tuning", "evaluation"))
    assert min(len(tuning), len(evaluation)) > 50
    assert not tuning & evaluation


def test_a_constant_is_fitted_back_and_ablated(table, monkeypatch):
    monkeypatch.setattr(constants, "BOOSTER_GAIN", 0.3)
    (row,) = table("constants", "--names", "BOOSTER_GAIN", "--only", "adult:xgboost-20", "adult:xgboost-50")
    assert (row["Value"], row["Fitted again"], constants.BOOSTER_GAIN) == ("0.3", "0.42", 0.3)
    assert float(row["Loss ablated"]) < float(row["Loss"])


def test_requests_cover_the_rows_and_some_are_single():
    sizes = np.diff(request_ends(3907, seed=0), prepend=0)
    assert (len(sizes), sizes.sum(), sizes.min(), (sizes == 1).sum()) == (52, 3907, 1, 13)
