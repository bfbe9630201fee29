"""The paper's grid: each method against retraining, from 1% to 40% of the rows and on a backdoor."""

from collections.abc import Iterator
from functools import cache
from itertools import groupby, product
from pathlib import Path

import numpy as np

import future_onnx
from benchmarks.case import Case, Run
from benchmarks.clock import timed
from benchmarks.datasets import SAMPLES
from benchmarks.figures import DEFINITIONS, judge
from benchmarks.markdown import duration, print_row, start_table
from benchmarks.recipes import refit, refresh
from benchmarks.workspace import Workspace, remembered

REQUESTS = ((0.01, False), (0.1, False), (0.2, False), (0.4, False), (0.05, True))
_REFITS = {"xgboost": (refresh, "inplace_predict"), "lightgbm": (refit, "predict")}
_METHOD = (
    "All retained rows are given. Time is the library's bare call, or `future_onnx.forget` on the ONNX "
    "file with its runtime checks."
)


def run(workspace: Workspace, plot: Path | None = None) -> None:
    grid = product(("adult", "diabetes"), ("forest12", "lightgbm", "xgboost"), REQUESTS)
    cases = workspace.chosen(Case(workspace, data, recipe, *request) for data, recipe, request in grid)
    if workspace.prepare:
        for case in cases:
            print(case, *dict(_baselines(case)), flush=True)
        return

    print(DEFINITIONS, _METHOD, sep="\n")
    results = {}
    for (dataset, recipe), group in groupby(cases, lambda case: (case.dataset, case.recipe)):
        columns = "Forget", "Method", "Test AUC", "Left", "Attack", "Drift", "Trigger", "Time"
        start_table(f"{dataset}, {recipe}", "", *columns)
        for case in group:
            for method, outcome in _runs(case):
                results[case, method] = found = judge(case, outcome.scores)
                cells = found.quality, found.left, found.attack, found.drift, found.trigger
                print_row(case.request, method, *cells, outcome.seconds and duration(outcome.seconds))
    if plot and results:
        from benchmarks.plot import draw

        draw(results, plot)


def _baselines(case: Case) -> Iterator[tuple[str, Run]]:
    yield "untouched", case.untouched
    yield "retrained", case.retrains[0]
    if case.recipe in _REFITS:
        update, predict = _REFITS[case.recipe]

        def measure() -> Run:
            arguments = case.trained[0], *case.rows("retain")
            booster, seconds = timed(lambda: update(*arguments))
            second = getattr(booster, predict)(case.probes[0]).astype(float)
            return Run(np.column_stack([1 - second, second]), seconds)

        yield update.__name__, remembered(case.folder / update.__name__, measure)


def _runs(case: Case) -> Iterator[tuple[str, Run]]:
    yield from _baselines(case)
    request = case.model_file(), case.rows("forget"), case.rows("retain")
    for method in "future", "calibrated":
        warm_up(method)
        yield method, case.ours(method, lambda m=method: future_onnx.forget(*request, method=m).model)


@cache
def warm_up(method: str) -> None:
    """Pay for imports and compilation before any clock starts."""
    for model in "model.onnx", "model.tl":
        future_onnx.forget(
            SAMPLES / model, SAMPLES / "forget.csv", SAMPLES / "retain.csv", method=method, steps=1
        )
