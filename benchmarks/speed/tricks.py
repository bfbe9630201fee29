"""Each speed trick beside the plain way to do its job, in CPU time on one thread."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage
from statistics import median
from typing import Any

import numpy as np
import onnx

from benchmarks.case import Case
from benchmarks.markdown import duration, print_row, start_table, times
from benchmarks.workspace import Workspace
from future_onnx import load
from future_onnx.kernels import thread_limit
from future_onnx.trees import quickscorer, routing
from future_onnx_converters.onnx.graph import TREE_OPERATORS, Graph, Operator
from future_onnx_converters.onnx.schema import ModelProto
from future_onnx_converters.onnx.wire import Mode

Work = Callable[[], object]

_REPEATS = 5
_MODES = np.array([mode.name.encode() for mode in Mode], object)
_CODES = {name: code for code, name in enumerate(_MODES)}


def run(workspace: Workspace) -> None:
    recipes = "forest", "xgboost", "xgboost-500"
    cases = workspace.chosen(Case(workspace, "adult", recipe, 0.01) for recipe in recipes)
    for case in cases:
        case.model_file()
    if workspace.prepare:
        return
    method = f"CPU time on one thread, as the median of {_REPEATS} warm runs."
    start_table("Speed tricks", method, "Case", "Work", "Plain", "With the trick", "Faster by")
    _compare("any", "importing ONNX", _importing("onnx"), _importing("future_onnx_converters.onnx.schema"))
    for case in cases:
        data, rows = case.model_file().read_bytes(), np.ascontiguousarray(case.rows("retain")[0], float)
        [e], plain, [trees] = load(data).ensembles, _read_plainly(data), _read_by_wire(data)
        _compare(case, "reading the lists", partial(_read_plainly, data), partial(_read_by_wire, data))
        writers = partial(_write_plainly, data, plain), partial(_write_by_wire, data, trees)
        _compare(case, "writing the lists", *writers)
        _compare(
            case, "the command's allocator", _forgetting(case, "c.reuse_memory = bool"), _forgetting(case, "")
        )
        if quickscorer.suits(e, len(rows)):
            leaves = np.empty((e.n_trees, len(rows)), np.int32)
            routers = (partial(route, e, rows, leaves) for route in (routing.walk, quickscorer.route))
            _compare(case, "routing the retained rows", *routers)


def _compare(case: object, name: str, plain: Work, trick: Work) -> None:
    with thread_limit(1):
        slow, fast = (
            median([_cpu_seconds(work) for _ in range(1 + _REPEATS)][1:]) for work in (plain, trick)
        )
    print_row(case, name, duration(slow), duration(fast), times(slow / fast))


def _cpu_seconds(work: Work) -> float:
    def used() -> float:
        return sum(
            usage.ru_utime + usage.ru_stime for usage in map(getrusage, (RUSAGE_SELF, RUSAGE_CHILDREN))
        )

    start = used()
    work()
    return used() - start


def _importing(module: str) -> Work:
    """Both start from what the reader needs anyway."""
    script = f"import numpy, future_onnx_converters.onnx.model, {module}"
    return partial(subprocess.run, [sys.executable, "-c", script], check=True)


def _forgetting(case: Case, change: str) -> Work:
    script = f"import future_onnx.cli as c\n{change}\nc.main()"
    rows = "--forget", case.table_file("forget"), "--retain", case.table_file("retain")
    options = "--dry-run", "--threads", "1"
    command = [sys.executable, "-c", script, "forget", case.model_file(), *rows, *options]
    return partial(subprocess.run, command, check=True, capture_output=True)


def _tree_lists(model: onnx.ModelProto) -> list[tuple[str, Any]]:
    [node] = (node for node in model.graph.node if node.op_type in TREE_OPERATORS)
    lists = [(item.name, item.ints or item.floats or item.strings) for item in node.attribute]
    return [(name, items) for name, items in lists if items]


def _read_plainly(data: bytes) -> dict[str, np.ndarray]:
    """The quickest way through protobuf's own messages."""
    return {
        name: np.fromiter(map(_CODES.get, items), np.uint8) if name == "nodes_modes" else np.array(items)
        for name, items in _tree_lists(onnx.load_from_string(data))
    }


def _write_plainly(data: bytes, lists: dict[str, np.ndarray]) -> bytes:
    model = onnx.load_from_string(data)
    for name, items in _tree_lists(model):
        items[:] = (_MODES[lists[name]] if name == "nodes_modes" else lists[name]).tolist()
    return model.SerializeToString()


def _read_by_wire(data: bytes) -> list[Operator]:
    return [op for op in Graph(ModelProto.FromString(data)).trees if op.attributes]


def _write_by_wire(data: bytes, trees: Operator) -> bytes:
    model = ModelProto.FromString(data)
    lists = {name: item.encode(item.value) for name, item in trees.attributes.items() if item.value.ndim}
    trees.rewrite(model, lists)
    return model.SerializeToString()
