"""The task that a graph's trees were trained for, and the ensembles that they form, or a refusal by name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from future_onnx.errors import UnsupportedModel
from future_onnx.trees.ensemble import Floats, Link
from future_onnx.trees.structure import corrupt
from future_onnx_converters.onnx.graph import CLASSIFIER, Graph, Operator
from future_onnx_converters.onnx.leaves import applied_link
from future_onnx_converters.onnx.opset1 import class_labels
from future_onnx_converters.onnx.stored import StoredTrees
from future_onnx_converters.onnx.tail.formula import Formula, find_formula
from future_onnx_converters.onnx.tail.opaque import check_trees_alone, gives_probabilities, vote_link
from future_onnx_converters.onnx.tail.outputs import Label, Name, Outputs, class_name, read_outputs
from future_onnx_converters.onnx.tail.steps import Steps, read_steps
from future_onnx_converters.onnx.tail.sums import Blocks, Sum, weighted_sums
from future_onnx_converters.onnx.versions import is_recent_skl2onnx
from future_onnx_converters.onnx.wire import Mode

_OTHER_CLASSES = (
    "The graph does not give one probability for each class of its trees. If it is a multi-output classifier "
    "or a one-against-the-rest wrapper, export one multiclass ensemble for each target."
)


@dataclass(frozen=True)
class Tail:
    scores: str  # the tensor that predictions are read from
    formulas: Sequence[Formula]  # one for each ensemble
    is_vote: bool = False  # the scores follow from the ensembles in a way that only the runtime knows
    classes: tuple[Name, ...] = ()
    label: Label | None = None
    label_values: Sequence[Name | float] = ()  # what its tensor holds for each class
    skips_steps: bool = False  # the graph goes on to turn the probabilities into something else
    to_target: Callable[[Floats], Floats] | None = None  # from a regression's scores, if they are not it

    @property
    def is_exact(self) -> bool:
        """Whether the scores are those of the one ensemble, with or without its link."""
        return len(self.formulas) == 1 and self.formulas[0].is_exact


def read_tail(graph: Graph, trees: Mapping[Operator, StoredTrees], batch: int | None) -> Tail:
    """`batch` is the number of rows, if the graph fixes it."""
    outputs, reader = read_outputs(graph), _Reader(graph, trees, weighted_sums(graph, trees), batch)
    scores = max(outputs.scores, key=reader.rank)
    scoring, formula = reader.scoring(scores), reader.formula(scores)
    decides = outputs.names or (outputs.label and outputs.label.is_sign(graph))
    if decides or any(map(_scores_classes, scoring)) or (formula and formula.classifies):
        return reader.classifier(scores, outputs)
    return reader.regressor(scores)


@dataclass(frozen=True)
class _Reader:
    graph: Graph
    trees: Mapping[Operator, StoredTrees]
    sums: Mapping[str, Blocks]
    batch: int | None

    def scoring(self, tensor: str) -> list[StoredTrees]:
        """Return the operators behind a tensor, in training order."""
        behind = set(self.graph.ancestors([tensor]))
        return [stored for op, stored in self.trees.items() if op in behind]

    def steps(self, tensor: str) -> Steps | None:
        return read_steps(self.graph, self.sums, tensor)

    def formula(self, tensor: str) -> Formula | None:
        steps = self.steps(tensor)
        return find_formula(steps, self.trees) if steps else None

    def rank(self, tensor: str) -> tuple[bool, bool]:
        """Of several outputs, prefer one that has been through its link, and then one that is exact."""
        steps, formula = self.steps(tensor), self.formula(tensor)
        if self.scoring(tensor)[0].operator.kind == CLASSIFIER and not (formula and formula.link):
            return False, bool(formula and formula.is_exact)
        is_plain = formula and not formula.link and _starts_at_zero(formula)
        return bool(steps and not is_plain), bool(formula and formula.is_exact)

    def regressor(self, scores: str) -> Tail:
        scoring, steps, formula = self.scoring(scores), self.steps(scores), self.formula(scores)
        if steps is None or len(steps.margins) > 1:
            check_trees_alone(self.graph, scoring, scores)
            link = vote_link(self.graph, scoring, scores, self.batch)
            return Tail(scores, _voters(scoring, link), is_vote=True)
        if formula and (_has_log_link(self.graph, scoring) if formula.link else _starts_at_zero(formula)):
            return Tail(scores, self._ensembles(formula))
        # An offset is the target's too: as a base value it would make a forest look like a booster.
        [margin] = steps.margins
        plain = Formula((replace(margin, offset=np.zeros(margin.width)),))
        return Tail(scores, self._ensembles(plain), to_target=lambda sums: steps(sums + margin.offset))

    def classifier(self, scores: str, outputs: Outputs) -> Tail:
        scoring = self.scoring(scores)
        linked, formula = next(self._formulas_behind(scores), (scores, None))
        if formula is None or linked != scores:
            check_trees_alone(self.graph, scoring, scores)
        n_classes = _count_classes(scoring, formula)
        label = outputs.label
        values = label.values(self.graph, n_classes, self.batch) if label else range(n_classes)
        classes = _checked(outputs.names or _class_names(scoring[0].operator, label, values), n_classes)

        is_exact = formula is not None and formula.is_exact and linked == scores
        is_served = is_exact or gives_probabilities(self.graph, scoring, scores, n_classes, self.batch)
        if formula is None and not is_served:
            raise UnsupportedModel(
                f"{_OTHER_CLASSES} If it is a LightGBM random forest, its exporter broke it: use the "
                "booster's text file. If it gives raw scores, export it with probabilities."
            )
        if formula is None:
            return Tail(scores, _voters(scoring, None), True, classes, label, values)
        if is_served and linked != scores:
            formula, linked = replace(formula, is_exact=False), scores
        return Tail(linked, self._ensembles(formula), False, classes, label, values, linked != scores)

    def _formulas_behind(self, scores: str) -> Iterator[tuple[str, Formula]]:
        """Yield the tensors that lead to `scores` and hold what a classifier would give, latest first."""
        tensor = scores
        while True:
            formula, first = self.formula(tensor), self.scoring(tensor)[0]
            if formula and formula.link is not Link.EXP:
                are_raw_scores = tensor == scores and formula.is_exact
                if formula.classifies or _scores_classes(first) or are_raw_scores:
                    yield tensor, formula
            op = self.graph.producers[tensor]
            if op in self.trees or len(variables := self.graph.variables(op)) != 1:
                return
            [tensor] = variables

    def _ensembles(self, formula: Formula) -> list[Formula]:
        """The pieces of a sum make one ensemble. Ensembles that are averaged were trained separately."""
        if len(formula.margins) > 1:
            return _by_class(formula)
        [margin] = formula.margins
        is_averaged = any(
            block.is_mean and block.factors.keys() == margin.factors.keys()
            for block, *_ in self.sums.values()
        )
        operators = [op for op in self.trees if op in margin.factors]
        if len(operators) == 1 or not is_averaged or all(self.trees[op].n_trees == 1 for op in operators):
            return [formula]
        return [replace(formula, margins=(Sum({op: margin.weight}, margin.offset),)) for op in operators]


def _by_class(formula: Formula) -> list[Formula]:
    """Margins with no link were each trained against the rest. Two of them mirror each other."""
    if len(formula.margins) > 2:
        return [formula]
    gain = 2 if formula.link is Link.SOFTMAX else 1
    first, second = formula.margins
    link = formula.link and Link.LOGISTIC
    return [Formula((first.scaled(-gain),), link), Formula((second.scaled(gain),), link)]


def _voters(scoring: Sequence[StoredTrees], link: Link | None) -> list[Formula]:
    """Single trees make one ensemble, and the rest one each."""
    groups = [scoring] if all(stored.n_trees == 1 for stored in scoring) else [[one] for one in scoring]
    return [
        Formula((Sum({one.operator: 1 / len(group) for one in group}, np.zeros(group[0].n_outputs)),), link)
        for group in groups
    ]


def _scores_classes(stored: StoredTrees) -> bool:
    return stored.operator.kind == CLASSIFIER or applied_link(stored) is not None


def _starts_at_zero(formula: Formula) -> bool:
    return not formula.margins[0].offset.any()


def _has_log_link(graph: Graph, scoring: Sequence[StoredTrees]) -> bool:
    """scikit-learn's classic trees have none, so their Exp undoes a target that was logged."""
    if is_recent_skl2onnx(graph.model):  # It names the scores before a link of its own.
        return all("raw_prediction" in stored.operator.outputs[0] for stored in scoring)
    return graph.model.producer_name != "skl2onnx" or any(
        len(stored.base) and (stored.missing_true.any() or Mode.BRANCH_LT.value in stored.mode)
        for stored in scoring
    )


def _count_classes(scoring: Sequence[StoredTrees], formula: Formula | None) -> int:
    are_classifiers = all(stored.operator.kind == CLASSIFIER for stored in scoring)
    if formula is None and not are_classifiers:
        raise UnsupportedModel(
            "The graph turns regression trees into classes in a way that is not understood. Export the "
            "classifier with TreeEnsembleClassifier, or end it in Sigmoid or Softmax."
        )
    if are_classifiers and scoring[0].n_outputs < 2:
        raise UnsupportedModel("The classifier has a single class, so no edit could change it. Retrain it.")
    return max(2, formula.width if formula else scoring[0].n_outputs)


def _class_names(trees: Operator, label: Label | None, values: Sequence[Name | float]) -> tuple[Name, ...]:
    """A classifier's own labels hold, unless the graph looks up others."""
    is_looked_up = label is not None and label.tensor not in label.source.outputs
    if trees.kind == CLASSIFIER and not is_looked_up:
        return class_labels(trees.attributes)
    return tuple(map(class_name, values))


def _checked(classes: tuple[Name, ...], n_classes: int) -> tuple[Name, ...]:
    if len(classes) != n_classes:
        raise UnsupportedModel(_OTHER_CLASSES)
    if len(set(classes)) < len(classes):
        raise corrupt("two classes have the same label")
    return classes
