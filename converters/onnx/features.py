"""Where the trees' features come from: one matrix for all tree operators, and the column behind each."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from converters.ensemble import Indices
from converters.errors import UnsupportedModel
from converters.model import Input
from converters.onnx.graph import Graph, Operator
from converters.onnx.inputs import Port, read_ports
from converters.onnx.wire import Array
from converters.structure import MAX_FEATURES, check_size, corrupt

_DERIVED = -1  # a feature that is not just one input column, shifted, scaled or filled in
_ELEMENTWISE = {"Identity", "Cast", "Scaler", "Imputer", "DictVectorizer", "Flatten", "Reshape", "Unsqueeze"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div"}
_SAME_WIDTH = {"LabelEncoder", "CategoryMapper", "Binarizer", "Normalizer", "Clip", "Abs", "Log", "Sqrt"}

_VOCABULARIES = {
    "OneHotEncoder": "cats_strings",
    "LabelEncoder": "keys_strings",
    "CategoryMapper": "cats_strings",
}


@dataclass(frozen=True)
class Features:
    ports: tuple[Port, ...]
    inputs: tuple[Input, ...]
    open_width: bool
    sources: Mapping[str, int]  # the tensors that make up the matrix, side by side, and their widths
    columns: Mapping[Operator, Indices]  # where each operator's own features are in the matrix

    @property
    def width(self) -> int:
        return sum(self.sources.values())


def read_features(graph: Graph, needed: Mapping[Operator, int]) -> Features:
    """Trace the input of each tree operator, given how many features it reads."""
    upstream = graph.ancestors(op.inputs[0] for op in needed)
    if any(op in needed for op in upstream):
        raise UnsupportedModel("One ensemble feeds another, as in stacking. Export and edit each separately.")
    picks = {op: _picked(graph, op.inputs[0], count) for op, count in needed.items()}
    widths: dict[str, int] = {}
    for source, picked in picks.values():
        widths[source] = max(widths.get(source, 0), int(picked.max()) + 1)

    declared = read_ports(graph, {*widths, *(name for op in upstream for name in op.reads)})
    if any(port.flat and port.name in widths for port in declared):
        raise UnsupportedModel("The trees read a vector. Export the model with an input of (rows, columns).")
    ports = [replace(port, width=port.width or _least_width(graph, port, widths)) for port in declared]
    lineage = _lineage(graph, ports, upstream)
    for source in widths.keys() & lineage.keys():
        if len(lineage[source]) < widths[source]:
            raise corrupt("a split reads a feature past the end of its input")
        widths[source] = len(lineage[source])
    check_size(n_features=sum(widths.values()))

    starts = dict(zip(widths, np.cumsum([0, *widths.values()]).tolist(), strict=False))
    columns = {op: (picked + starts[source]).astype(np.int32) for op, (source, picked) in picks.items()}
    origins = np.concatenate([lineage.get(name, np.full(width, _DERIVED)) for name, width in widths.items()])
    open_width = len(ports) == 1 and declared[0].width is None and not upstream
    inputs = _inputs(ports, origins, _categories(upstream, lineage))
    return Features(tuple(ports), inputs, open_width, widths, columns)


def _picked(graph: Graph, name: str, count: int) -> tuple[str, Array]:
    """See through selections of columns. Return the tensor behind them, and the columns taken from it."""
    picked = np.arange(count)
    while True:
        name = graph.origin(name, ["Identity"])
        op = graph.producers.get(name)
        selection = _selection(graph, op) if op else None
        if op is None or selection is None:
            return name, picked
        if picked.max() >= len(selection):
            raise corrupt("a split reads a feature past the end of its input")
        name, picked = op.inputs[0], selection[picked]


def _selection(graph: Graph, op: Operator) -> Array | None:
    gathers = op.kind == "Gather" and op.attributes.integer("axis", 0) in (1, -1)
    if not (gathers or op.kind == "ArrayFeatureExtractor") or len(op.inputs) != 2:
        return None
    ids = graph.constant(op.inputs[1])
    if ids is None or ids.ndim > 1 or ids.dtype.kind != "i" or not ids.size:
        return None
    return ids.ravel() if ids.min() >= 0 and ids.max() < MAX_FEATURES else None


def _least_width(graph: Graph, port: Port, widths: Mapping[str, int]) -> int:
    """Return the width that an undeclared input must have."""
    if not port.used:
        return 1
    name = port.name
    for op in graph.operators:
        if op.inputs[:1] == (name,) and op.kind in _ELEMENTWISE and op.outputs:
            size = max((len(op.attributes.floats(a)) for a in ("scale", "imputed_value_floats")), default=0)
            if size > 1:
                return size
            name = op.outputs[0]
    if name not in widths and port.name not in widths:
        raise UnsupportedModel(f"The input {port.name!r} has no declared width. Export the model with one.")
    return max(widths.get(name, 0), widths.get(port.name, 0))


def _lineage(graph: Graph, ports: Sequence[Port], operators: Collection[Operator]) -> dict[str, Array]:
    """Return, for the tensors that we can follow, the input column behind each of their columns."""
    ends = np.cumsum([port.width or 0 for port in ports])
    lineage = {
        port.name: np.arange(end - (port.width or 0), end) for port, end in zip(ports, ends, strict=True)
    }
    budget = 16 * MAX_FEATURES
    for op in operators:
        known = [lineage[name] for name in op.inputs if name in lineage]
        budget -= sum(map(len, known))
        if budget > 0 and known and op.outputs and (origins := _origins(graph, op, known)) is not None:
            lineage[op.outputs[0]] = origins
    return lineage


def _origins(graph: Graph, op: Operator, known: list[Array]) -> Array | None:
    first = known[0]
    constants = [value for name in op.inputs if (value := graph.constant(name)) is not None]
    if len(known) + len(constants) < len(op.inputs):
        return None
    if op.kind == "Reshape" and constants and constants[0].ravel()[-1:].tolist() not in ([-1], [len(first)]):
        return None
    if op.kind in _ELEMENTWISE:
        return first
    if op.kind in _ARITHMETIC and len(constants) == 1 and constants[0].size in (1, len(first)):
        return first
    if op.kind in _SAME_WIDTH:
        return np.full(len(first), _DERIVED)
    if op.kind == "OneHotEncoder":
        width = len(first) * (
            len(op.attributes.texts("cats_strings")) + len(op.attributes.ints("cats_int64s"))
        )
        return np.full(width, _DERIVED) if width <= MAX_FEATURES else None
    sizes = op.attributes.ints("inputdimensions").tolist() if op.kind == "FeatureVectorizer" else None
    joins = op.kind == "Concat" and op.attributes.integer("axis", 0) in (1, -1)
    if not constants and (joins or sizes == [len(part) for part in known]):
        return np.concatenate(known)
    selection = _selection(graph, op)
    return first[selection] if selection is not None and selection.max() < len(first) else None


def _categories(operators: Collection[Operator], lineage: Mapping[str, Array]) -> dict[int, frozenset[str]]:
    """Return the strings that the encoders of each text column know."""
    known: dict[int, frozenset[str]] = {}
    for op in operators:
        if op.kind in _VOCABULARIES and op.inputs and op.inputs[0] in lineage:
            words = frozenset(op.attributes.texts(_VOCABULARIES[op.kind]))
            if words and not op.attributes.texts("values_strings"):  # Text to text only fills in blanks.
                for column in lineage[op.inputs[0]].tolist():
                    known[column] = known[column] | words if column in known else words
    return known


def _inputs(ports: Sequence[Port], origins: Array, known: Mapping[int, frozenset[str]]) -> tuple[Input, ...]:
    columns, first, count = np.unique(origins, return_index=True, return_counts=True)
    feature = dict(zip(columns[count == 1].tolist(), first[count == 1].tolist(), strict=True))
    inputs: list[Input] = []
    for port in ports:
        # A lone numeric input is a matrix, whose name is not that of a column.
        is_column = port.width == 1 and (len(ports) > 1 or port.kind == "text")
        names = [key if isinstance(key, str) else None for key in port.keys]
        for name in names or [port.name if is_column else None] * (port.width or 0):
            column = len(inputs)
            categories = known.get(column) if port.kind == "text" else None
            inputs.append(Input(name, port.kind, feature.get(column), port.used, categories))
    return tuple(inputs)
