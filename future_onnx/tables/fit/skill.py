"""Whether the model's predictions have anything to do with the labels."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from converters.ensemble import Flags, Floats
from future_onnx.tables.rows import Rows

_STAGES = (128, 2_000)  # most models show their skill on the first few rows
_FEWEST_PER_CLASS = 3
_WEAKEST_USEFUL_AUC = 0.6


@dataclass(frozen=True)
class Skill:
    """The mean AUC of each class against the rest; for a regression, of high labels against low."""

    auc: float
    error: float  # the standard error for a model at chance
    classes_agree: bool  # each class's probability is highest on the rows of that class

    @property
    def is_shown(self) -> bool:
        return self.auc - 3 * self.error > 0.5

    @property
    def is_reversed(self) -> bool:
        return self.auc + 3 * self.error < 0.5

    @property
    def is_ruled_out(self) -> bool:
        """No sign of skill, on enough rows that even a weak model would have given one."""
        return self.auc - 2 * self.error < 0.5 and self.auc + 3 * self.error < _WEAKEST_USEFUL_AUC


def measure_skill(rows: Rows, needs_classes: bool) -> Skill | None:
    """Return None without labels, or without a few rows in each of two classes."""
    if rows.labels is None or not len(rows):
        return None
    groups = (rows.labels if rows.model.classes else rows.labels > np.median(rows.labels)).astype(np.intp)
    counts = np.bincount(groups)
    if np.count_nonzero(counts >= _FEWEST_PER_CLASS) < 2:
        return None
    # Classes get equal shares, so that a rare one is seen.
    weights = np.cumsum(1 / counts[groups])
    for n in _STAGES[needs_classes:]:
        steps = (np.arange(n) + 0.5) * weights[-1] / n
        picked = np.arange(len(rows)) if len(rows) <= n else np.unique(np.searchsorted(weights, steps))
        skill = _skill(_predict(rows.take(picked)), groups[picked])
        if len(rows) <= n or (skill and skill.is_shown):
            break
    return skill


def is_worse_swapped(rows: Rows, first: int, second: int) -> bool:
    """Whether the labels speak against exchanging these two numeric inputs."""
    if rows.labels is None:
        return False
    columns = list(rows.columns)
    with np.errstate(invalid="ignore"):  # a gap has no integer
        columns[first] = rows.columns[second].astype(rows.columns[first].dtype)
        columns[second] = rows.columns[first].astype(rows.columns[second].dtype)
    scores = np.array([_predict(replace(rows, columns=columns)), _predict(rows)])
    if rows.model.classes:
        swapped, given = scores[:, np.arange(len(rows)), rows.labels.astype(np.intp)]
    else:
        swapped, given = -np.abs(scores[:, :, 1] - rows.labels)
    gain = swapped - given
    return bool(gain.mean() + gain.std() / np.sqrt(len(rows)) <= 0)


def _predict(rows: Rows) -> Floats:
    """Return (rows, groups) scores that rise with each group's likelihood."""
    from converters.routing import predict

    scores: Floats = np.mean([predict(ensemble, rows.features) for ensemble in rows.model.ensembles], axis=0)
    return scores if rows.model.classes else np.hstack([-scores, scores])


def _skill(scores: Floats, groups: NDArray[np.intp]) -> Skill | None:
    present = np.flatnonzero(np.bincount(groups) >= _FEWEST_PER_CLASS)
    if len(present) < 2:
        return None
    aucs, variances = np.transpose([_auc(scores[:, group], groups == group) for group in present])
    means = np.array([scores[groups == group][:, present].mean(axis=0) for group in present])
    # The last class's AUC adds nothing: with two classes it repeats the first's.
    error = np.sqrt(variances.mean() / (len(present) - 1))
    return Skill(
        float(aucs.mean()), float(error), bool((means.argmax(axis=0) == np.arange(len(present))).all())
    )


def _auc(scores: Floats, is_member: Flags) -> tuple[float, float]:
    """Return the AUC, and its variance under chance."""
    members, others = scores[is_member], np.sort(scores[~is_member])
    n_beaten = (np.searchsorted(others, members) + np.searchsorted(others, members, "right")) / 2
    return float(n_beaten.mean() / len(others)), (len(scores) + 1) / (12 * len(members) * len(others))
