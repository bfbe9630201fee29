"""How near a model comes to a retrained one. None of this uses the product's own evidence."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import r2_score, roc_auc_score, top_k_accuracy_score

from benchmarks.case import Case

DEFINITIONS = """\
The reference is the mean of three retrains without the forget rows, and "retrained" is a fourth. **Left**
is how much better than the reference a model fits the forget rows, net of test rows: 1 is untouched, 0 is
as retrained, and below 0 is overshoot. **Attack** is how far from 0.5 the AUC of the better of two
membership tests lies: signed fit over the reference, and distance from it. **Drift** is the distance from
the reference on test rows, over the untouched model's. **Trigger** is the share of negative test rows
called positive once triggered."""


@dataclass(frozen=True)
class Figures:
    quality: float  # test AUC, top-2 accuracy or R2
    utility: float
    drift: float
    left: float | None = None  # These mean nothing for a backdoor, whose rows are unlike test rows.
    left_error: float | None = None  # standard error, for a true retrain
    attack: float | None = None
    attack_error: float | None = None
    trigger: float | None = None


def judge(case: Case, scores: np.ndarray, n_earliest: int | None = None, n_spent: int = 0) -> Figures:
    """Judge `scores` on the forget rows or the first few, and on the test rows past `n_spent`."""
    labels, n_test, n_forget = case.probes[1], len(case.parts["test"]), len(case.parts["forget"])
    test, forget = slice(n_spent, n_test), slice(n_test, n_test + (n_earliest or n_forget))
    retrained, *others = (run.scores for run in case.retrains)
    models, reference = (scores, case.untouched.scores, retrained), np.mean(others, axis=0)
    quality, *rivals = (_quality(labels[test], model[test]) for model in models)
    distance, usual, _ = (np.abs(model - reference).sum(axis=1) for model in models)
    harm = quality, quality / min(rivals), float(distance[test].mean() / usual[test].mean())
    if case.backdoor:
        return Figures(*harm, trigger=float(np.mean(scores[n_test + n_forget :, 1] > 0.5)))

    now, before, noise = (_fit(labels, model) - _fit(labels, reference) for model in models)
    gap, first_gap = (float(fit[forget].mean() - fit[test].mean()) for fit in (now, before))
    chance = float(np.sqrt(1 / len(now[forget]) + 1 / len(now[test])))
    both = slice(test.start, forget.stop)
    is_member = np.arange(both.start, both.stop) >= n_test
    attack = max(abs(float(roc_auc_score(is_member, signal[both])) - 0.5) for signal in (now, distance))
    left_error = float(noise[test].std()) * chance / abs(first_gap)
    return Figures(*harm, gap / first_gap, left_error, attack, chance / np.sqrt(12))


def _quality(labels: np.ndarray, scores: np.ndarray) -> float:
    if scores.shape[1] > 2:
        return float(top_k_accuracy_score(labels, scores, labels=np.arange(scores.shape[1])))
    return float((roc_auc_score if scores.shape[1] == 2 else r2_score)(labels, scores[:, -1]))


def _fit(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return each row's probability of its class, or minus its error."""
    return scores[np.arange(len(labels)), labels] if scores.shape[1] > 1 else -np.abs(scores[:, 0] - labels)
