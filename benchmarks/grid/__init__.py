"""The default method on many recipes, with default options and at each level of data."""

from collections import Counter
from functools import partial
from itertools import chain, product

import numpy as np

import future_onnx
from benchmarks.case import Case
from benchmarks.figures import DEFINITIONS, Figures, judge
from benchmarks.grid.bars import LEVELS, Level
from benchmarks.grid.cases import Half, cases
from benchmarks.markdown import print_row, start_table
from benchmarks.workspace import Workspace


def run(workspace: Workspace, half: Half = "evaluation") -> None:
    grid, results = cases(workspace, half), {}
    for case in grid:
        case.prepare()
    if workspace.prepare:
        return
    start_table(f"The {half} half", f"{DEFINITIONS} Cells are left, and the bars missed.", "Case", *LEVELS)
    for case in grid:
        for name, level in LEVELS.items():
            results[case, name] = workspace.ours(case.folder / f"grid {name}", partial(measure, case, level))
        print_row(case, *(_cell(results[case, name], level) for name, level in LEVELS.items()))

    columns = "Models", "Given", "Runs", "Met every bar", "Stopped", "Median size of left", "Left", "Misses"
    start_table("In all", "", *columns)
    for is_forest, (name, level) in product((True, False), LEVELS.items()):
        runs = [results[case, name] for case in grid if case.is_forest == is_forest]
        if any(runs):
            print_row("Forests" if is_forest else "Boosters", name, *_summary(runs, level))


def _summary(runs: list[Figures | None], level: Level) -> tuple[object, ...]:
    done = [found for found in runs if found]
    left, misses = np.array([found.left for found in done]), [_misses(found, level) for found in done]
    tally = ", ".join(f"{bar} {n}" for bar, n in Counter(chain(*misses)).most_common())
    sizes = f"{np.median(abs(left)):.2f}", f"{left.min():z.2f} to {left.max():z.2f}"
    return len(runs), misses.count([]), len(runs) - len(done), *sizes, tally


def measure(case: Case, level: Level) -> Figures | None:
    """Return the figures of the file's own runtime, or None if the run stops."""
    features, labels = case.rows("test")
    n_spent = len(labels) // 2 * level.has_holdout
    holdout = (features[:n_spent], labels[:n_spent]) if n_spent else None
    retain = level.retained and case.rows(level.retained)
    try:
        result = future_onnx.forget(case.model_file(), case.rows("forget"), retain, holdout=holdout)
    except future_onnx.FutureOnnxError:
        return None
    return None if result.exit_code else judge(case, case.score(result.model), n_spent=n_spent)


def _misses(found: Figures, level: Level) -> list[str]:
    return [bar for bar, shortfall in level.shortfalls(found).items() if shortfall > 1]


def _cell(found: Figures | None, level: Level) -> str:
    return " ".join([f"{found.left:z.2f}", *_misses(found, level)]) if found else "stopped"
