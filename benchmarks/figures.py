"""How near a model comes to a retrained one. None of this uses the product's own evidence."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score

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
    auc: float
    drift: float
    left: float | None = None  # These three mean nothing for a backdoor, whose rows are unlike test rows.
    left_error: float | None = None  # standard error, for a true retrain
    attack: float | None = None
    trigger: float | None = None


def judge(case: Case, scores: np.ndarray, n_earliest: int | None = None) -> Figures:
    """Judge (probes,) `scores`, on all the forget rows or on the first few."""
    labels, n_test, n_forget = case.probes[1], len(case.parts["test"]), len(case.parts["forget"])
    test, forget = slice(n_test), slice(n_test, n_test + (n_earliest or n_forget))
    retrained, *others = (run.scores for run in case.retrains)
    # How much more probability each model gives the true class than the reference does.
    now, before, noise = (np.stack([scores, case.untouched.scores, retrained]) - np.mean(others, axis=0)) * (
        2 * labels - 1
    )
    auc = float(roc_auc_score(labels[test], scores[test]))
    drift = float(np.abs(now[test]).mean() / np.abs(before[test]).mean())
    if case.backdoor:
        return Figures(auc, drift, trigger=float(np.mean(scores[n_test + n_forget :] > 0.5)))

    gap, first_gap = (float(fit[forget].mean() - fit[test].mean()) for fit in (now, before))
    error = float(noise[test].std() * np.sqrt(1 / len(now[forget]) + 1 / n_test) / abs(first_gap))
    is_member, signal = np.arange(forget.stop) >= n_test, now[: forget.stop]
    attack = max(abs(float(roc_auc_score(is_member, s)) - 0.5) for s in (signal, np.abs(signal)))
    return Figures(auc, drift, gap / first_gap, error, attack)
