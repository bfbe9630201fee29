"""Tiny runs of the benchmarks, on the samples under Adult's name."""

import gzip

import numpy as np
import pytest

from benchmarks.__main__ import main
from benchmarks.datasets import SAMPLES
from benchmarks.recipes import RECIPES
from benchmarks.requests import request_ends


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


def test_ablation_builds_on_the_methods_stages(table):
    left = {row["Stages"]: float(row["Left"]) for row in table("ablation", "--only", "xgboost:5%")}
    assert abs(left["default"]) < left["refit only"] < left["untouched"]


def test_speed_reads_the_products_clock(table):
    rows = table("speed", "--parts", "warm", "--only", "xgboost:1%")
    assert rows
    assert all(float(row["Forget / fit"]) > 0 for row in rows)


def test_requests_cover_the_rows_and_some_are_single():
    sizes = np.diff(request_ends(3907, seed=0), prepend=0)
    assert (len(sizes), sizes.sum(), sizes.min(), (sizes == 1).sum()) == (52, 3907, 1, 13)
