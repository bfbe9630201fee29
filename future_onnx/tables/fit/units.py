"""Whether a regression's labels are in the units that the model learnt.

A large error proves nothing: tails are heavy, quantiles lie off centre, and poisoned rows do train models.
So labels are refused only for a pattern that training does not leave.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from converters.ensemble import Floats, Link
from converters.model import Model
from future_onnx.tables.fit.predicted import Predicted, usual_outputs
from future_onnx.tables.fit.rescaling import Reach, are_logs_of_labels, could_be_means, find_rescaling
from future_onnx.tables.rows import Rows
from future_onnx.tables.scale import PLAIN, Scale

_FEWEST_ORDINARY = 100
_LARGEST_LOG = 50  # of any count or amount
_LINKS = {"poisson": Link.EXP, "tweedie": Link.EXP, "gamma": Link.EXP, "logistic": Link.LOGISTIC}
_ROBUST = ("absolute", "huber", "quantile")  # losses under which a wild label leaves no mark


@dataclass(frozen=True)
class Units:
    scale: Scale = PLAIN
    problem: str | None = None  # names a table, and quotes no label
    is_poisoned: bool = False  # wild forget rows trained the model, and so it predicts the others badly


def check_units(tables: Mapping[str, Rows | None], objective: str | None = None) -> Units:
    """Judge `tables`, by flag. Forget rows that were found in --data come under --forget-ids."""
    labelled = {flag: rows for flag, rows in tables.items() if rows and rows.labels is not None}
    if not labelled or (first := next(iter(labelled.values()))).model.classes:
        return Units()
    predicted = {flag: Predicted.of(rows) for flag, rows in labelled.items()}
    usual, loss = usual_outputs(first), (objective or "").partition(":")[0]
    ensemble = first.model.ensembles[0]
    largest = max(predicted.values(), key=lambda rows: min(len(rows), _FEWEST_ORDINARY))
    scales = _possible_scales(first.model, loss, list(predicted.values()))
    scales.sort(key=lambda scale: np.square(largest.labels - scale.to_labels(largest.values)).mean())

    def find_problem(scale: Scale) -> str | None:
        is_log = Link.EXP in (scale.link, ensemble.link)
        for at, outputs in enumerate(scale.to_labels(usual).T):
            columns = {flag: rows.target(at, scale) for flag, rows in predicted.items()}
            # Only a booster that starts from the labels' mean is sure to balance them.
            if scale.link is Link.EXP and not loss and ensemble.base.any() and _were_logged(columns):
                return "the labels are raw, where it was trained on their logarithms"
            if problem := _check_target(columns, outputs, scale.link, is_log, loss):
                return problem
        return None

    is_poisoned = _is_poisoned({flag: rows.target(0, scales[0]) for flag, rows in predicted.items()})
    findings = [Units(scale, find_problem(scale), is_poisoned) for scale in scales]
    return next((found for found in findings if not found.problem), Units(problem=findings[0].problem))


def _possible_scales(model: Model, loss: str, tables: list[Predicted]) -> list[Scale]:
    ensemble, links = model.ensembles[0], model.omitted_links
    if loss and ensemble.link is Link.IDENTITY:
        links = (_LINKS[loss],) if loss in _LINKS else ()
    labels = np.concatenate([rows.labels for rows in tables])
    scales, base = [PLAIN], float(ensemble.base[0])
    if Link.EXP in links and labels.min() >= 0 and np.median(tables[0].values) < _LARGEST_LOG:
        scales.append(Scale(Link.EXP))
    if Link.LOGISTIC in links and labels.min() >= 0 and labels.max() <= 1 and 0 < base < 1:
        # onnxmltools writes XGBoost's base as a probability, where the trees add to its log-odds.
        scales += [Scale(Link.LOGISTIC), Scale(Link.LOGISTIC, math.log(base / (1 - base)) - base)]
    elif loss == "logistic" and links:
        scales.append(Scale(Link.LOGISTIC))
    return scales


def _part(tables: dict[str, Predicted]) -> tuple[Predicted | None, dict[str, Predicted], Predicted | None]:
    """Return the forget rows, the other tables, and the first of those that is long enough to be typical."""
    others = {flag: rows for flag, rows in tables.items() if not flag.startswith("--forget")}
    ordinary = next((rows for rows in others.values() if len(rows) >= _FEWEST_ORDINARY), None)
    return tables.get("--forget", tables.get("--forget-ids")), others, ordinary


def _is_poisoned(tables: dict[str, Predicted]) -> bool:
    forget, _, ordinary = _part(tables)
    if not (forget and ordinary):
        return False
    return bool(ordinary.values.std() > ordinary.labels.std()) and _balance(forget, ordinary)


def _check_target(
    tables: dict[str, Predicted], usual: Floats, omitted: Link, is_log: bool, loss: str
) -> str | None:
    forget, others, ordinary = _part(tables)
    reach = Reach.of(usual, list(tables.values()), is_log)
    if forget and ordinary and _balance(forget, ordinary) and not reach.given(ordinary).misses(forget):
        return None
    for flag, rows in others.items():
        if problem := _misfit(rows, reach, omitted, loss, least_shift=0.0):
            return f"the labels of {flag} {problem}"
    if not forget or (ordinary and "--forget-ids" in tables):
        return None

    # A request may be of the very rows that the model fits worst.
    least_shift = 1.5 * (np.abs(ordinary.errors).max() if ordinary else reach.span)
    reach = reach.given(ordinary) if ordinary else reach
    # Where ordinary rows have shown the scale, an odd request need not show it again.
    if problem := _misfit(forget, reach, Link.IDENTITY if ordinary else omitted, loss, least_shift):
        return f"the labels of --forget {problem}"
    if loss not in _ROBUST and (reach.has_stray(forget) or (ordinary and _has_shrunk(forget, ordinary))):
        return "a label of --forget lies far beyond the others, and the model shows no sign of it"
    return None


def _misfit(rows: Predicted, reach: Reach, omitted: Link, loss: str, least_shift: float) -> str | None:
    if reach.is_outweighed_by(rows) or (reach.misses(rows) and loss not in _ROBUST):
        return "lie far beyond all that it predicts"
    if omitted is Link.EXP:
        if not could_be_means(rows):
            return "match neither its predictions nor their exponentials"
        # These boosters start from 1 whatever the labels, and a short one has not arrived.
        if 1 < rows.labels.mean() / rows.values.mean() < 10 and rows.values.std() < rows.labels.std():
            return None
    return find_rescaling(rows, reach, least_shift)


def _were_logged(tables: dict[str, Predicted]) -> bool:
    trained = [rows for flag, rows in tables.items() if flag != "--holdout"]
    return bool(trained) and are_logs_of_labels(max(trained, key=len))


def _balance(forget: Predicted, others: Predicted) -> bool:
    """Whether the others' errors offset the forget rows', as they do when both trained the model."""
    lean = others.errors.mean()
    if abs(lean) <= 3 * others.errors.std() / np.sqrt(len(others)):
        return False
    n_implied = -forget.errors.mean() * forget.n_total / lean
    return bool(max(others.n_total / 3, forget.n_total) < n_implied < 20 * others.n_total)


def _has_shrunk(forget: Predicted, ordinary: Predicted) -> bool:
    """Whether a label is a fraction of the least ordinary one, on a row for which the model expects more."""
    is_small = (forget.labels > 0) & (forget.labels < ordinary.labels.min() / 3)
    is_small &= forget.labels < forget.values / 50
    return bool((is_small & (-forget.errors > np.quantile(np.abs(ordinary.errors), 0.99))).any())
