"""An edit that changes no prediction for the forget rows: a failure, unless the model owed them nothing."""

import numpy as np

from future_onnx.evidence.findings import SMALLEST_GROUP, Check
from future_onnx.evidence.predictions import Scored
from future_onnx.tables import Rows
from future_onnx.trees import routing
from future_onnx.trees.ensemble import Floats
from future_onnx_converters.model import Model

_FIRST_LOOK = 64  # rows, which show nearly every edit
_ROUNDING = 1e-12  # of sums in another order
_CERTAIN = 0.99  # probability of a row's label
_EXACT = 1e-6  # relative error of a regression, in single precision
_UNCHANGED = "The edit changes no prediction for any forget row, so they are not forgotten"


def check_effect(original: Model, candidate: Model, forget: Rows) -> Check | None:
    """Fail an approximate edit that did nothing where a retrain would have. Otherwise there is no check."""
    if forget.weights is not None:
        forget = forget.take(np.flatnonzero(forget.weights))
    if not len(forget):
        return None
    for rows in (forget.sample(_FIRST_LOOK), forget):
        served = Scored.cheaply(original, candidate, rows)
        if _differ(served.before, served.after):
            return None

    # Among trees that saw other rows, agreement shows that a row is easy. One tree is sure of all it saw.
    has_witnesses = all(e.n_voters > 1 and not e.reweighted for e in original.ensembles)
    if has_witnesses and _are_all_easy(served):
        return None
    if _trees_moved(original, candidate, forget):
        cause = "the trees moved, but the vote or the calibrator after them gives the same outputs"
    elif not has_witnesses:
        cause = "these trees do not show what the rows taught them"
    elif len(forget) >= SMALLEST_GROUP:
        cause = "retraining without so many rows would move some"
    else:  # A few rows among many in their leaves may rightly leave every tree as it is.
        return None
    return Check("effect", "failed", "no_effect", f"{_UNCHANGED}: {cause}.")


def _differ(before: Floats, after: Floats) -> bool:
    return not np.allclose(before, after, rtol=_ROUNDING, atol=_ROUNDING * np.abs(before).max())


def _trees_moved(original: Model, candidate: Model, rows: Rows) -> bool:
    pairs = zip(original.ensembles, candidate.ensembles, strict=True)
    return original.has_opaque_tail and any(
        _differ(*(routing.predict(e, rows.features) for e in pair)) for pair in pairs
    )


def _are_all_easy(rows: Scored) -> bool:
    if rows.classifies:
        return bool((rows.fit(rows.before) >= _CERTAIN).all())
    return rows.labels is not None and np.allclose(rows.before.ravel(), rows.labels.ravel(), _EXACT, 0)
