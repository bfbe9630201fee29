"""From two models and some rows to a verdict."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from future_onnx.errors import BadData
from future_onnx.evidence.effect import check_effect
from future_onnx.evidence.findings import (
    SMALLEST_GROUP,
    Check,
    Evidence,
    Fit,
    HoldoutSplit,
    Membership,
    Others,
    Paths,
    Reference,
    Scan,
    Verdict,
)
from future_onnx.evidence.gates import Gates
from future_onnx.evidence.history import History
from future_onnx.evidence.likeness import has_like_features, whole_classes
from future_onnx.evidence.membership import check_membership, explained, match, measure_membership
from future_onnx.evidence.paths import check_paths, measure_paths
from future_onnx.evidence.predictions import Scored, side_by_side
from future_onnx.evidence.reference import check_reference, measure_reference
from future_onnx.evidence.utility import check_decisions, check_utility, measure_others
from future_onnx.tables import PLAIN, Rows, Scale
from future_onnx.tables.other_columns import text_of
from future_onnx.trees.ensemble import Floats
from future_onnx_converters.model import Model

_GLANCE_ROWS = 1000  # of each group, without a holdout
_AUDIT_ROWS = 20_000  # of each group; enough for an interval of 0.007 either side of an AUC
_AUDIT_SCORES = 5_000_000  # rows times classes

_NO_HOLDOUT = "Utility and membership were not tested, since that needs rows the model never saw (--holdout)."
_GIVE_ALL = "If you have the whole training table and gave less, give it with --data."
_NO_RETRAINED = "Closeness to a retrained model, since none was given (audit --retrained)."
_NO_PATHS = "Whether the file points at the forget rows, which takes enough of them, and a holdout like them."
_WHOLE_CLASS = "Utility on a class that the request seems to remove whole, which retraining loses too."
_EACH_TARGET = "Each target alone. Figures are means over the targets, with errors in standard deviations."
_NEVER_TESTED = (
    "Stronger attacks, such as shadow models or combining clues. A pass speaks for these tests alone.",
    "The risk to any one person. Every figure is an average over a group of rows.",
    "Whether the forget rows were really in the training data, and the holdout rows really were not.",
    "Earlier requests, and copies of the original model in registries, caches and backups.",
)


@dataclass(frozen=True)
class _Findings:
    forget: Fit | None
    others: Others | None
    checks: list[Check | None]
    membership: Membership | None = None
    paths: Paths | None = None
    retrained: Reference | None = None
    not_tested: list[str] = field(default_factory=list)


def assess(
    original: Model,
    candidate: Model,
    forget: Rows,
    retain: Rows | None = None,
    holdout: Rows | None = None,
    *,
    retrained: Model | None = None,
    gates: Gates | None = None,
    anchors: Floats | None = None,
    seed: int = 0,
    scale: Scale = PLAIN,
    n_calibrated: int = 0,
    needs_effect: bool = False,
    group_column: int | None = None,
    scan: Scan | None = None,
) -> Evidence:
    """Judge `candidate` against `original`. Made-up (rows, features) `anchors` are the last resort.

    `n_calibrated` further holdout rows steered the edit. With `needs_effect`, the edit is an approximate one,
    and has to show in the forget rows' predictions. `group_column` is a position in the holdout's table.
    """
    gates = gates or Gates()
    if holdout is None:
        found = _glance(original, candidate, forget, retain, anchors, gates, seed, scale)
    else:
        found = _audit(
            original, candidate, retrained, forget, retain, holdout, gates, seed, scale, group_column
        )
    effect = check_effect(original, candidate, forget) if needs_effect else None
    checks = (*filter(None, [*found.checks, effect]), *History.parse(candidate.history).check(gates))
    verdict, summary = conclude(checks, audited=holdout is not None, is_approximate=needs_effect)

    not_tested = found.not_tested + [_EACH_TARGET] * (original.n_targets > 1)
    if len(forget) < SMALLEST_GROUP:
        not_tested.append(
            f"Figures on the forget rows are withheld, as there are fewer than {SMALLEST_GROUP}."
        )
    if gates.cutoff != Gates.cutoff and original.task != "binary":
        not_tested.append("Decisions at the given cut-off, which applies to models with two classes only.")
    groups = {"forget": forget, "retained": retain, "holdout": holdout}
    n_rows = {name: 0 if rows is None else rows.n_total for name, rows in groups.items()}
    n_rows["holdout"] += n_calibrated
    split = (
        HoldoutSplit(n_calibrated, min(len(holdout), audit_rows(original)))
        if holdout and n_calibrated
        else None
    )
    return Evidence(
        verdict=verdict,
        summary=summary,
        checks=checks,
        rows=n_rows,
        forget=found.forget,
        others=found.others,
        membership=found.membership,
        paths=found.paths,
        retrained=found.retrained,
        warnings=tuple(_warnings(found, scan)),
        not_tested=(*not_tested, *_NEVER_TESTED),
        holdout_split=split,
        scan=scan,
    )


def _glance(
    original: Model, candidate: Model, forget: Rows, retain: Rows | None, anchors: Floats | None,
    gates: Gates, seed: int, scale: Scale,
) -> _Findings:  # fmt: skip
    """Describe the edit cheaply. These rows steered it, so they can reveal damage but never earn a pass."""
    score = partial(Scored.cheaply, original, candidate)
    kept = None if retain is None else retain.labels
    gone = whole_classes(original, forget.labels, kept, kept)
    fit = others = None
    if len(forget) >= SMALLEST_GROUP:
        forget = forget.sample(_GLANCE_ROWS, seed)
        fit = _fit(score(forget).on(scale))
    if retain is not None and len(retain) >= SMALLEST_GROUP:
        retain = retain.sample(_GLANCE_ROWS, seed)
        others = measure_others(score(retain).on(scale), "retained", gates.cutoff, gone)
    elif anchors is not None and len(anchors):
        anchors = anchors[:: math.ceil(len(anchors) / _GLANCE_ROWS)]
        scored = Scored.by_trees(original, candidate.ensembles, anchors).on(scale)
        others = measure_others(scored, "anchors", gates.cutoff, gone)
    return _Findings(fit, others, [check_decisions(others, gates)], not_tested=[_NO_HOLDOUT])


def _audit(
    original: Model, candidate: Model, retrained: Model | None, forget: Rows, retain: Rows | None,
    holdout: Rows, gates: Gates, seed: int, scale: Scale, group_column: int | None,
) -> _Findings:  # fmt: skip
    """Test the files as their own runtimes score them."""
    forget, holdout = (rows.sample(audit_rows(original), seed) for rows in (forget, holdout))
    if holdout.labels is None or not len(holdout):
        raise BadData("The holdout needs rows with labels. Name the label column with --label.")
    if forget.labels is None and original.task == "regression":
        raise BadData("Auditing a regressor needs the forget rows' labels. Name their column with --label.")

    columns, labels = side_by_side(forget, holdout)
    models = [model for model in (original, candidate, retrained) if model]
    rows = Scored.by_runtimes(models, columns, labels, forget.labels).on(scale)
    matching = match(rows, len(forget))

    gone = whole_classes(original, forget.labels, None if retain is None else retain.labels, holdout.labels)
    unseen = replace(rows.where(~matching.is_forget), labels=holdout.labels)
    groups = None if group_column is None else text_of(holdout, group_column)
    others = measure_others(unseen, "holdout", gates.cutoff, gone, groups)

    alike = not len(gone) and has_like_features(original, original.features(columns), matching)
    membership = measure_membership(rows, matching, alike)
    reference = measure_reference(rows, matching.is_forget)
    if alike or min(len(forget), len(holdout)) < SMALLEST_GROUP:
        forgotten = check_membership(membership, gates.max_membership)
    elif reference:
        forgotten = check_reference(reference, gates.max_membership)
    else:
        forgotten = explained("unlike_holdout")

    is_comparable = alike and membership and forgotten.reason != "unlike_holdout"
    paths = measure_paths(candidate, columns, rows, matching) if is_comparable else None
    unmarked = check_paths(paths, gates.max_membership)

    checks = [forgotten, unmarked, check_utility(others, gates), check_decisions(others, gates)]
    not_tested = [_NO_RETRAINED] * (retrained is None) + [_WHOLE_CLASS] * bool(len(gone))
    not_tested += [_NO_PATHS] * (unmarked is None)
    fit = _fit(rows.where(matching.is_forget))
    return _Findings(fit, others, checks, membership, paths, reference, not_tested)


def audit_rows(model: Model) -> int:
    return min(_AUDIT_ROWS, _AUDIT_SCORES // (len(model.classes) or model.n_targets))


def _fit(forget: Scored) -> Fit | None:
    if len(forget) < SMALLEST_GROUP or (forget.labels is None and not forget.classifies):
        return None
    before, after = (abs(float(forget.fit(model).mean())) for model in (forget.before, forget.after))
    return Fit("confidence" if forget.classifies else "error", before, after)


def conclude(
    checks: tuple[Check, ...], *, audited: bool, is_approximate: bool = False
) -> tuple[Verdict, str]:
    def explain(verdict: Verdict) -> str:
        return " ".join(check.explanation for check in checks if check.verdict == verdict)

    if failures := explain("failed"):
        is_spent = any(check.reason == "budget_spent" for check in checks)
        retrain = f"{_GIVE_ALL} Otherwise retrain" if is_approximate and not is_spent else "Retrain"
        return "failed", f"{failures} {retrain} the model without the forgotten rows."
    if not audited:
        return "not audited", _NO_HOLDOUT
    if doubts := explain("inconclusive"):
        return "inconclusive", doubts
    return "passed", f"{checks[0].explanation} Predictions for other rows stayed within their limits."


def _warnings(found: _Findings, scan: Scan | None) -> Iterator[str]:
    if scan and scan.left:
        yield f"The new file still holds values that no retained row given has: {scan.left:,}."
    if found.forget and found.forget.before == found.forget.after:
        yield "The new model fits the forget rows exactly as the original did. Retrain if that matters."
    if found.membership and (exposure := found.membership.exposure).low > 0.5:
        yield f"The two files together hint at who left (AUC {exposure.value:.2f}). Retire every old copy."
