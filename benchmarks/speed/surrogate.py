"""One gradient step on our sparse soft forest, against the dense one on the CPU and on any GPU."""

import torch

import future_onnx
from benchmarks.case import Case
from benchmarks.markdown import duration, print_row, start_table
from benchmarks.speed.dense import DenseForest, step_seconds
from benchmarks.workspace import Workspace
from future_onnx.kernels import thread_limit

_MODELS = ("adult", "forest12"), ("diabetes", "xgboost-1500"), ("adult", "forest")
_BATCH, _THREADS = 256, 2


def run(workspace: Workspace) -> None:
    cases = workspace.chosen(Case(workspace, *model, 0.01) for model in _MODELS)
    for case in cases:
        case.model_file()
    if workspace.prepare:
        return
    devices = ["cpu", *["cuda"] * torch.cuda.is_available()]
    method = f"{_BATCH} rows, forward and back, on {_THREADS} threads. Medians of five warm runs."
    start_table("The surrogate", method, "Case", "Nodes", "Sparse", *(f"Dense, {name}" for name in devices))
    torch.set_num_threads(_THREADS)
    for case in cases:
        (e,), rows = future_onnx.load(case.model_file()).ensembles, case.rows("retain")[0].astype(float)
        sparse = future_onnx.SoftForest(e, rows)
        batch = rows[:_BATCH], sparse.scale.ranks(rows[:_BATCH])
        with thread_limit(_THREADS):
            seconds = [step_seconds(sparse, *batch)]
        seconds += [step_seconds(DenseForest(sparse, device), *batch) for device in devices]
        print_row(case, f"{e.n_nodes:,}", *map(duration, seconds))
