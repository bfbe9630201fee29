"""One verdict on a binding, from the evidence that the rows allow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from future_onnx.tables.fit.ranges import Finding, RangeCheck, unknown_categories
from future_onnx.tables.fit.skill import are_targets_shuffled, measure_skill
from future_onnx.tables.rows import Rows

_CHECKED_ROWS = 1_000
_CHECKED_CELLS = 500_000
_FEWEST_TO_VERIFY = 20
_FEWEST_ORDINARY = 100  # this many retained or holdout rows stand for the training data


@dataclass(frozen=True)
class Verdict:
    status: Literal["verified", "unverified", "doubtful", "misfit"]
    reason: str


def judge(
    forget: Rows, retain: Rows | None, holdout: Rows | None, titles: Sequence[str], labels_by_sorting: bool,
    is_poisoned: bool = False,
) -> Verdict:  # fmt: skip
    """`titles` names each of the model's inputs."""
    finding = _check_columns(forget, retain, holdout, titles)
    if finding and finding.is_plain:
        return Verdict("misfit", finding.problem)

    tables = [rows for rows in (retain, holdout, forget) if rows is not None]
    rows = max(tables, key=lambda rows: (rows.labels is not None, min(len(rows), _FEWEST_ORDINARY)))
    if are_targets_shuffled(rows):
        status: Literal["misfit", "doubtful"] = "misfit" if len(rows) >= _FEWEST_TO_VERIFY else "doubtful"
        return Verdict(status, "the label columns fit its targets in another order")
    skill = measure_skill(rows, needs_classes=labels_by_sorting)
    if skill and labels_by_sorting and not skill.classes_agree:
        return Verdict(
            "misfit", "its classes have no names, and it does not predict the labels in sorted order"
        )
    if skill and skill.is_ruled_out:
        # Forget rows may be mislabelled, or have been forgotten before.
        is_excused = is_poisoned or (rows is forget and (skill.is_reversed or bool(rows.model.history)))
        labels = "the labels" if rows.model.n_targets == 1 else "one of the targets"
        problem = (
            f"it predicts {labels} no better than chance (AUC {skill.auc:.2f}), "
            "as with wrong columns or a faulty export"
        )
        return Verdict("doubtful" if is_excused else "misfit", problem)
    if finding:
        return Verdict("doubtful", finding.problem)
    if len(rows) < _FEWEST_TO_VERIFY:
        return Verdict("unverified", "too few rows to tell")
    if rows.labels is None:
        return Verdict("unverified", "the columns fit the thresholds, but there are no labels to test")
    if not (skill and skill.is_shown):
        return Verdict("unverified", "too few rows of each class to tell the model from chance")
    return Verdict("verified", "the columns fit the thresholds, and the model predicts the labels")


def _check_columns(
    forget: Rows, retain: Rows | None, holdout: Rows | None, titles: Sequence[str]
) -> Finding | None:
    """Check each table on its own, since arrays have no header to align them by."""
    check = RangeCheck(forget.model, titles)
    n = max(_FEWEST_ORDINARY, min(_CHECKED_ROWS, _CHECKED_CELLS // len(titles)))
    samples = [rows.sample(n) for rows in (retain, forget, holdout) if rows]
    findings = [finding for rows in samples for finding in check.findings(rows, are_ordinary=False)]
    # Only retained rows count as ordinary: a holdout may come from later, and have drifted.
    has_ordinary = retain is not None and len(retain) >= _FEWEST_ORDINARY
    if has_ordinary and findings:
        training = samples[: 1 + bool(forget)]  # some thresholds may be there for the forget rows alone
        columns = [np.concatenate(parts) for parts in zip(*(rows.columns for rows in training), strict=True)]
        pooled = Rows(forget.model, columns, None, len(columns[0]))
        findings += check.findings(pooled, are_ordinary=True)
    for rows in samples:
        findings += unknown_categories(rows, titles, are_ordinary=has_ordinary and rows is samples[0])
    return max(findings, key=lambda finding: finding.is_plain, default=None)
