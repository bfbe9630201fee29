"""The whole graph understood: its features, ensembles, outputs and classes, or a refusal by name."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from converters.ensemble import Link
from converters.errors import UnsupportedModel
from converters.onnx.features import Features, read_features
from converters.onnx.graph import CLASSIFIER, OPSET_5, Graph, Operator
from converters.onnx.inputs import Port
from converters.onnx.leaves import read_leaves
from converters.onnx.members import Member, attach_copies, join
from converters.onnx.opset1 import class_labels, read_listed
from converters.onnx.opset5 import read_tabled
from converters.onnx.outputs import Formula, Outputs, read_outputs, score_tensor
from converters.onnx.runtime import Session
from converters.onnx.schema import DOUBLE, FLOAT, ModelProto
from converters.onnx.screening import screen
from converters.onnx.shape import Shape, read_shape
from converters.onnx.stored import StoredTrees
from converters.structure import check_size, corrupt

_OTHER_LEARNERS = {"LinearClassifier", "LinearRegressor", "SVMClassifier", "SVMRegressor", "Gemm"}


@dataclass(frozen=True)
class Layout:
    features: Features
    members: Sequence[Member]
    outputs: Outputs  # it has a formula only if the final scores follow from the one ensemble
    classes: tuple[int | str, ...]
    after_trees: Sequence[Operator]  # the operators between the trees and the scores

    @property
    def gives_margins(self) -> bool:
        """Whether the graph's scores still lack the link that makes them probabilities."""
        formula, link = self.outputs.formula, self.members[0].ensemble.link
        return formula is not None and formula.link is None and link in (Link.LOGISTIC, Link.SOFTMAX)


def read_layout(graph: Graph) -> Layout:
    screen(graph)
    trees = {op: read_tabled(op) if op.kind == OPSET_5 else read_listed(op) for op in graph.trees}
    check_size(n_nodes=sum(len(stored.mode) for stored in trees.values()))
    shapes = {op: read_shape(stored) for op, stored in trees.items()}
    features = read_features(graph, {op: shape.trees.n_features for op, shape in shapes.items()})
    outputs = read_outputs(graph, trees)

    after_trees = graph.ancestors([outputs.scores], {name for op in trees for name in op.outputs})
    read = {outputs.scores, *(name for op in after_trees for name in op.reads)}
    scoring = [op for op in trees if read.intersection(op.outputs)]
    classes = _classes([trees[op] for op in scoring], outputs)
    groups = _groups(scoring, trees, outputs.formula)
    if len(groups) > 1 or (classes and not _gives_probabilities(outputs.formula)):
        outputs = replace(outputs, formula=None)
    if outputs.formula is None:
        if not read.isdisjoint(graph.inputs) or any(op.kind in _OTHER_LEARNERS for op in after_trees):
            raise UnsupportedModel(
                "The graph combines the trees with a model of another kind, which would still hold the rows. "
                "Export the tree ensemble alone."
            )
        _check_opaque(graph, [trees[op] for op in scoring], outputs, classes, features)

    members = [_member([shapes[op] for op in group], outputs, bool(classes), features) for group in groups]
    attach_copies(members, [shapes[op] for op in trees if read.isdisjoint(op.outputs)], features)
    return Layout(features, members, outputs, classes, after_trees)


def _classes(scoring: Sequence[StoredTrees], outputs: Outputs) -> tuple[int | str, ...]:
    first, formula = scoring[0], outputs.formula
    if first.operator.kind == CLASSIFIER:
        classes = outputs.names or class_labels(first.operator.attributes)
    elif formula and (outputs.label or outputs.names or (formula.link and formula.link.classifies)):
        classes = outputs.names or tuple(range(max(2, first.n_outputs)))
    else:
        return ()
    if len(classes) < 2:
        raise UnsupportedModel("The classifier has a single class, so no edit could change it. Retrain it.")
    if len(set(classes)) < len(classes):
        raise corrupt("two classes have the same label")
    if any(max(2, stored.n_outputs) != len(classes) for stored in scoring):
        raise UnsupportedModel(
            "The tree operators do not each score all of the model's classes, as in a multi-output "
            "classifier or a one-against-the-rest wrapper. Export one multiclass ensemble for each target."
        )
    return classes


def _groups(
    scoring: list[Operator], trees: Mapping[Operator, StoredTrees], formula: Formula | None
) -> list[list[Operator]]:
    """Single trees make one ensemble, and so do the pieces of a sum. The rest were trained separately."""
    is_sum = formula is not None and (formula.link or not math.isclose(sum(formula.factors.values()), 1))
    if is_sum or all(trees[op].n_trees == 1 for op in scoring):
        return [scoring]
    return [[op] for op in scoring]


def _gives_probabilities(formula: Formula | None) -> bool:
    """Classifiers that are added without a link must be averaged, or their shares pass 1."""
    if formula is None or formula.link or next(iter(formula.factors)).kind != CLASSIFIER:
        return formula is not None
    return math.isclose(sum(formula.factors.values()), 1, rel_tol=1e-5)


def _member(shapes: Sequence[Shape], outputs: Outputs, classifies: bool, features: Features) -> Member:
    operators = [shape.stored.operator for shape in shapes]
    formula = outputs.formula or Formula(dict.fromkeys(operators, 1 / len(operators)))
    leaves = []
    for shape, op in zip(shapes, operators, strict=True):
        scale = formula.factors[op] / (shape.stored.n_trees if shape.stored.averages else 1)
        leaves.append(read_leaves(shape, formula.link, classifies, formula.paired, scale))
    # An offset common to two classes cancels in their difference.
    offset = 0.0 if leaves[0].is_difference else formula.offset
    member = join(leaves, [formula.factors[op] for op in operators], offset, features)
    is_vote = outputs.formula is None and len(operators) > 1  # of single trees, which are not just averaged
    return replace(member, ensemble=replace(member.ensemble, reweighted=True)) if is_vote else member


def _check_opaque(
    graph: Graph,
    scoring: Sequence[StoredTrees],
    outputs: Outputs,
    classes: tuple[int | str, ...],
    features: Features,
) -> None:
    """Accept operators that we do not follow only if trees of the model's own task feed them."""
    if all(stored.numbers_its_leaves for stored in scoring):
        raise UnsupportedModel(
            "The leaves hold node numbers, not scores, as in an isolation forest. Such a model cannot be "
            "edited: retrain it without the rows."
        )
    mixed = len({stored.operator.kind == CLASSIFIER for stored in scoring}) > 1
    if mixed or (not classes and (outputs.label or outputs.names)):
        raise UnsupportedModel(
            "The graph turns regression trees into classes in a way that is not understood. Export the "
            "classifier with TreeEnsembleClassifier, or end it in Sigmoid or Softmax."
        )
    width, wanted = _score_width(graph, scoring, outputs, features), len(classes) or scoring[0].n_outputs
    if width != wanted:
        raise UnsupportedModel(
            f"The graph gives {width} scores a row where its trees give {wanted}. If it has several targets, "
            "export one model for each. If it is a LightGBM random forest, its exporter broke it: save the "
            "booster as text and use `future-onnx convert`."
        )


def _score_width(graph: Graph, scoring: Sequence[StoredTrees], outputs: Outputs, features: Features) -> int:
    """Run only what follows the trees, on made-up scores."""
    batch = next((port.batch for port in features.ports if port.batch), 1)
    ports, values = [], ModelProto().graph.input
    for stored in scoring:
        is_double = stored.operator.kind == OPSET_5 and stored.threshold.dtype == np.float64
        name = score_tensor(stored.operator)
        ports.append(Port(name, np.float64 if is_double else np.float32, stored.n_outputs, True, batch))
        values.add(name=name).type.tensor_type.elem_type = DOUBLE if is_double else FLOAT
    if set(graph.trees).intersection(graph.ancestors([outputs.scores], [port.name for port in ports])):
        raise UnsupportedModel("The graph builds its scores from the trees' labels. Export their scores.")
    session = Session(lambda: graph.cut(values, [outputs.scores]), ports)
    scores = {port.name: np.full((1, port.width or 1), 0.5, port.dtype) for port in ports}
    return int(session.run([outputs.scores], scores)[outputs.scores].shape[1])
