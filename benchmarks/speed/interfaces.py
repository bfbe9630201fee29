"""Every job, as a function and as a command, on the samples and on models of awkward shapes."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import future_onnx
from benchmarks.case import Case
from benchmarks.clock import timed, warm_seconds
from benchmarks.markdown import duration, print_row, size, start_table
from benchmarks.quality import warm_up
from benchmarks.speed.child import run_module
from benchmarks.workspace import Workspace, made, remembered
from tests.zoo.trainers import export

SHAPES = {
    "samples": ("samples", "forest-30"),
    "26 classes": ("letter", "forest12"),
    "5,000 features": ("wide", "forest12"),
    "8,000 trees": ("narrow", "xgboost-8000"),
    "category chains": ("categories", "lightgbm-chains"),
}


@dataclass(frozen=True)
class Job:
    verb: str
    tables: dict[str, str] = field(default_factory=dict)  # option: part of the case
    options: dict[str, str] = field(default_factory=dict)
    model: str = "onnx"
    table: str = "csv"
    report: bool = False


_ALONE = {"forget": "forget"}
_ALL, _SAMPLE, _JUDGED = (
    _ALONE | {"retain": "retain"},
    _ALONE | {"retain": "sample"},
    _ALONE | {"holdout": "test"},
)
_LEVELS = {"all rows": _ALL, "a tenth": _SAMPLE, "alone": _ALONE}
JOBS = {
    **{f"forget, {level}": Job("forget", tables) for level, tables in _LEVELS.items()},
    **{
        f"forget, future, {level}": Job("forget", tables, {"method": "future"})
        for level, tables in _LEVELS.items()
    },
    "forget, thresholds, all rows": Job("forget", _ALL, {"edit": "thresholds"}),
    "forget, holdout and HTML report": Job("forget", _ALL | _JUDGED, report=True),
    "forget, Parquet": Job("forget", _ALL, table="parquet"),
    "forget, Treelite": Job("forget", _ALL, model="tl"),
    "audit": Job("audit", _JUDGED),
    "audit, Treelite": Job("audit", _JUDGED, model="tl"),
    "inspect": Job("inspect"),
    "inspect, Treelite": Job("inspect", model="tl"),
    "predict": Job("predict"),
    "predict, Parquet": Job("predict", table="parquet"),
    "predict, Treelite": Job("predict", model="tl"),
    "convert to Treelite": Job("convert"),
    "convert to ONNX": Job("convert", model="tl"),
}
_ON_EVERY_SHAPE = {  # The rest run on the samples alone, to keep the table to a few minutes.
    "Python": JOBS.keys()
    - {"forget, future, a tenth", "forget, future, alone", "forget, thresholds, all rows"},
    "Command": {"forget, all rows"},
}
_METHOD = (
    "One run each, from files, forgetting 5% of the rows. ONNX and CSV unless stated. The samples' model "
    "is a forest trained here on their rows. A command is its function plus imports and writing, so most "
    "commands are timed on the samples alone."
)


def run(workspace: Workspace) -> None:
    cases = {name: Case(workspace, *SHAPES[name], 0.05) for name in workspace.chosen(SHAPES)}
    for case in cases.values():
        for suffix in "onnx", "tl":
            case.model_file(suffix)
    if workspace.prepare:
        return
    for method in "calibrated", "future":
        warm_up(method)
    start_table("Every interface", _METHOD, "Job", *cases)
    print_row("ONNX file", *(size(case.model_file().stat().st_size) for case in cases.values()))
    print_row("The trainer's `fit`", *(duration(case.trained[1]) for case in cases.values()))
    print_row("Its export to ONNX", *(duration(_export_seconds(case)) for case in cases.values()))
    for interface, measure in ("Python", _call), ("Command", _command):
        for name, job in JOBS.items():
            cells = [
                workspace.ours(case.folder / f"interfaces {interface} {name}", partial(measure, case, job))
                if name in _ON_EVERY_SHAPE[interface] or shape == "samples"
                else None
                for shape, case in cases.items()
            ]
            if any(cells):
                print_row(f"{interface}: {name}", *cells)


def _export_seconds(case: Case) -> float:
    work = partial(export, case.trained[0], case.parts["train"].width - 1)
    return remembered(case.model_folder / "export", lambda: warm_seconds(work, repeats=1))


def _arguments(case: Case, job: Job) -> tuple[list[Path], dict[str, Path | str]]:
    model = case.model_file(job.model)
    named = {option: case.table_file(part, job.table) for option, part in job.tables.items()} | job.options
    if job.verb == "predict":
        return [model, case.table_file("test", job.table)], named
    if job.verb == "audit":
        edit = partial(future_onnx.forget, model, named["forget"])
        return [
            model,
            made(case.folder / f"edited.{job.model}", lambda path: path.write_bytes(edit().data)),
        ], named
    return [model], named


def _call(case: Case, job: Job) -> str:
    positional, named = _arguments(case, job)
    target = ["treelite" if job.model == "onnx" else "onnx"] if job.verb == "convert" else []
    function = getattr(future_onnx, job.verb)

    def work() -> str:
        result = function(*positional, *target, **named)
        if job.report:
            result.report().to_html()
        return result.status if job.verb == "forget" else ""

    try:
        if case.dataset == "samples":  # They come first, and pay for the job's imports off the clock.
            work()
        status, seconds = timed(work)
        return duration(seconds) + (f" ({status})" if status not in ("", "edited") else "")
    except future_onnx.FutureOnnxError as error:
        return f"refused: {error.code}"


def _command(case: Case, job: Job) -> str:
    positional, named = _arguments(case, job)
    outputs = {"forget": job.model, "predict": "csv", "convert": "tl" if job.model == "onnx" else "onnx"}
    with TemporaryDirectory() as folder:
        if job.verb in outputs:
            named["output"] = Path(folder, f"output.{outputs[job.verb]}")
        if job.report:
            named["report"] = Path(folder, "report.html")
        flags = [f"--{option}={value}" for option, value in named.items()]
        return duration(run_module("future_onnx", job.verb, *positional, *flags).seconds)
