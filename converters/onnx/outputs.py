"""What a graph does after its trees: which outputs are scores and labels, and the formula for the scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from converters.ensemble import Link
from converters.errors import UnsupportedModel
from converters.onnx.graph import CLASSIFIER, Graph, Operator
from converters.onnx.leaves import applied_link
from converters.onnx.opset1 import class_labels
from converters.onnx.schema import DOUBLE, FLOAT
from converters.onnx.stored import StoredTrees

_RESHAPES = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_REAL_TYPES = (FLOAT, DOUBLE)
_LINKS = {"Exp": Link.EXP, "Sigmoid": Link.LOGISTIC, "Softmax": Link.SOFTMAX}


@dataclass(frozen=True)
class Formula:
    """A tensor that equals `link(offset + sum(factor * operator's scores))`."""

    factors: Mapping[Operator, float]
    link: Link | None = None
    offset: float = 0.0
    paired: bool = False  # a lone score s is reported as [1 - s, s]

    def times(self, factor: float) -> "Formula | None":
        if factor == 1:
            return self
        if self.link is Link.EXP and factor > 0:
            return replace(self, offset=self.offset + math.log(factor))
        if self.link or self.paired or not factor:
            return None
        return Formula({op: own * factor for op, own in self.factors.items()}, None, self.offset * factor)


@dataclass(frozen=True)
class Label:
    tensor: str
    source: Operator  # what decides it: a tree classifier, an ArgMax or a comparison
    names: tuple[int | str, ...]  # empty if the graph reports positions


@dataclass(frozen=True)
class Outputs:
    scores: str  # the tensor, ahead of any ZipMap
    formula: Formula | None  # None where the scores are not a link of a weighted sum
    label: Label | None
    names: tuple[int | str, ...]  # of the classes, if the outputs give any


def score_tensor(operator: Operator) -> str:
    return operator.outputs[-1]


def read_outputs(graph: Graph, trees: Mapping[Operator, StoredTrees]) -> Outputs:
    formulas = _formulas(graph, trees)
    downstream = {name for op in trees for name in op.outputs}
    for op in graph.operators:
        if downstream.intersection(op.reads):
            downstream.update(op.outputs)

    labels: list[Label] = []
    scores: list[str] = []
    names: tuple[int | str, ...] = ()
    for name in filter(downstream.__contains__, graph.outputs):
        source = graph.producers[graph.origin(name, ["Identity"])]
        if source.kind == "ZipMap" and source.inputs:
            scores.append(source.inputs[0])
            names = class_labels(source.attributes)
        elif source.kind == "SequenceConstruct":
            raise UnsupportedModel("This is a multi-output classifier. Export one model for each target.")
        elif label := _label(graph, name):
            labels.append(label)
        elif graph.outputs[name].type.tensor_type.elem_type in (0, *_REAL_TYPES):
            scores.append(name)

    whole = {graph.origin(name, {"Slice", *_RESHAPES}) for name in scores}
    if len(scores) > 1 and len(whole) == 1:  # one output for each class
        scores = list(whole)
    if labels and not scores:
        source = labels[0].source
        scores = [score_tensor(source) if source in trees else source.inputs[0]]
    if not scores or scores[0] not in downstream:
        raise UnsupportedModel("No output of the graph holds the trees' scores. Export it with its scores.")
    best = next((name for name in scores if name in formulas and formulas[name].link), scores[0])
    label = labels[0] if labels else None
    return Outputs(best, formulas.get(best), label, names or (label.names if label else ()))


def _label(graph: Graph, tensor: str) -> Label | None:
    name = graph.origin(tensor, {"Cast", *_RESHAPES})
    names: tuple[int | str, ...] = ()
    op = graph.producers.get(name)
    if op and op.kind == CLASSIFIER and name == op.outputs[0]:
        return Label(tensor, op, class_labels(op.attributes))
    if op and op.kind in ("ArrayFeatureExtractor", "Gather") and len(op.inputs) == 2:
        table = graph.constant(op.inputs[0])
        if table is None or table.ndim != 1:
            return None
        names = tuple(item.decode() if isinstance(item, bytes) else item for item in table.tolist())
        op = graph.producers.get(graph.origin(op.inputs[1], {"Cast", *_RESHAPES}))
    if op and op.inputs and op.kind in ("ArgMax", "Binarizer", "Greater", "GreaterOrEqual"):
        return Label(tensor, op, names)
    return None


def _formulas(graph: Graph, trees: Mapping[Operator, StoredTrees]) -> dict[str, Formula]:
    formulas = {score_tensor(op): Formula({op: 1.0}, applied_link(stored)) for op, stored in trees.items()}
    for op in graph.operators:
        formula = _step(graph, op, formulas) if op.inputs and op.outputs and op not in trees else None
        if formula and math.isfinite(formula.offset + sum(formula.factors.values())):
            first = trees[next(iter(formula.factors))]
            if first.operator.kind != CLASSIFIER or _suits_classifier(formula, first):
                formulas[op.outputs[0]] = formula
    return formulas


def _suits_classifier(formula: Formula, stored: StoredTrees) -> bool:
    """A classifier derives its first column from its second, so not every later step applies to both."""
    doubles_margin = formula.link is Link.SOFTMAX and stored.n_outputs == 2 and not applied_link(stored)
    is_positive = min(formula.factors.values()) > 0
    return is_positive and not formula.offset and formula.link is not Link.EXP and not doubles_margin


def _step(graph: Graph, op: Operator, formulas: Mapping[str, Formula]) -> Formula | None:
    """Return the formula for an operator's output, if it keeps to that form."""
    given = [formulas.get(name) for name in op.inputs]
    first = given[0]
    if op.kind in ("ReduceMean", "ReduceSum"):
        stack = graph.producers.get(op.inputs[0])
        if not stack or stack.kind != "Concat" or _axes(graph, op) != stack.attributes.ints("axis").tolist():
            return None
        return _combined([formulas.get(name) for name in stack.inputs], mean=op.kind == "ReduceMean")
    if not any(given):
        return None
    if op.kind in _RESHAPES or (op.kind == "Cast" and op.attributes.integer("to", 0) in _REAL_TYPES):
        return first
    if op.kind in _LINKS:
        return replace(first, link=_LINKS[op.kind]) if first and not (first.link or first.paired) else None
    if op.kind in ("Sum", "Mean", "Add") and all(given):
        return _combined(given, mean=op.kind == "Mean")
    if op.kind == "Concat" and len(given) == 2 and given[1]:
        rest = graph.producers.get(op.inputs[0])
        complements = rest and rest.kind == "Sub" and rest.inputs[1:] == op.inputs[1:]
        return (
            replace(given[1], paired=True) if rest and complements and _scalar(graph, rest, 0) == 1 else None
        )
    if op.kind not in ("Mul", "Div", "Add", "Sub") or len(given) != 2:
        return None
    formula, constant = first or given[1], _scalar(graph, op, 1 if first else 0)
    if formula is None or constant is None or (op.kind in ("Div", "Sub") and not first):
        return None
    if op.kind in ("Mul", "Div"):
        return formula.times(1 / constant if op.kind == "Div" and constant else constant)
    offset = formula.offset + (constant if op.kind == "Add" else -constant)
    return None if formula.link or formula.paired else replace(formula, offset=offset)


def _combined(terms: Sequence[Formula | None], mean: bool) -> Formula | None:
    if len(terms) == 1:
        return terms[0]
    factors: dict[Operator, float] = {}
    offset = 0.0
    for term in terms:
        if term is None or term.link or term.paired or not factors.keys().isdisjoint(term.factors):
            return None
        factors |= term.factors
        offset += term.offset
    return Formula(factors, None, offset).times(1 / len(terms) if mean else 1) if terms else None


def _scalar(graph: Graph, op: Operator, position: int) -> float | None:
    value = graph.constant(op.inputs[position])
    return float(value.item()) if value is not None and value.size == 1 and value.dtype.kind == "f" else None


def _axes(graph: Graph, op: Operator) -> list[int]:
    given = graph.constant(op.inputs[1]) if len(op.inputs) > 1 else None
    return list((op.attributes.ints("axes") if given is None else given).ravel().tolist())
