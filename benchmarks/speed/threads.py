"""What a second thread gives the kernels, and the method as a whole."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.case import Case
from benchmarks.clock import warm_seconds
from benchmarks.grid.bars import LEVELS
from benchmarks.grid.trial import Trial
from benchmarks.markdown import print_row, start_table, times
from benchmarks.workspace import Workspace
from future_onnx.kernels import thread_limit
from future_onnx.trees.routing import route, sum_leaves, sum_rows
from future_onnx.unlearn.methods import unlearn
from future_onnx.unlearn.options import Options


def run(workspace: Workspace) -> None:
    cases = workspace.chosen(Case(workspace, "adult", recipe, 0.1) for recipe in ("forest12", "xgboost"))
    for case in cases:
        case.model_file()
    if workspace.prepare:
        return
    method = "The kernels run on all retained rows. Medians of 31 warm runs."
    start_table("Threads", method, "Case", "Work", "One thread", "Two threads", "Faster by")
    for case in cases:
        for name, work in _jobs(Trial(case, LEVELS["all rows"])).items():
            one, two = workspace.ours(case.folder / f"threads {name}", partial(_measure, work))
            print_row(case, name, f"{1e3 * one:.1f} ms", f"{1e3 * two:.1f} ms", times(one / two))


def _jobs(trial: Trial) -> dict[str, Callable[[], object]]:
    ensemble, rows = trial.ensemble, trial.given.retain.features
    leaves = route(ensemble, rows)
    return {
        "routing rows to leaves": partial(route, ensemble, rows),
        "summing leaves by row": partial(sum_leaves, ensemble, leaves, ensemble.value),
        "summing rows by leaf": partial(sum_rows, ensemble, leaves, np.ones((len(rows), ensemble.n_outputs))),
        "the whole method": partial(unlearn, ensemble, trial.given.forget, trial.given.retain, Options()),
    }


def _measure(work: Callable[[], object]) -> list[float]:
    seconds = []
    for limit in 1, 2:
        with thread_limit(limit):
            seconds.append(warm_seconds(work, repeats=31))
    return seconds
