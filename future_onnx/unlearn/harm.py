"""Bounds what an edit may do to other people, in proportion to the request."""

import numpy as np

from future_onnx.errors import CannotForget
from future_onnx.trees.ensemble import Ensemble, Link
from future_onnx.trees.routing import score
from future_onnx.unlearn.influence.estimate import Estimate

# The mean squared change of others' predictions, over the model's own squared error, may be this much for
# each share of the training rows that is forgotten, and the rest for a threshold's having to move whole.
_PER_SHARE, _FOR_ONE_TREE = 10.0, 0.5
_LEAST = 0.01


def measure_harm(estimate: Estimate, start: Ensemble, edited: Ensemble) -> tuple[float, float]:
    """Return how far others' predictions move, and how far they may."""
    counts, forget = estimate.counts, estimate.counts.forget
    link = Link.IDENTITY if edited.link is Link.EXP else edited.link  # Amounts are compared by their ratio.
    before, after = (link.apply(score(e, counts.others)) for e in (start, edited))
    unseen = link.apply(forget.scores - estimate.influence)
    errors = estimate.influence if edited.link is Link.EXP else forget.labels - unseen
    # A few rows hardly show the model's error, so it has a floor.
    error = max(np.mean(errors**2), before.var(axis=0).mean() / 4, 0.02 * link.classifies, 1e-300)
    harm = np.mean((after - before) ** 2) / error
    allowed = _LEAST + _FOR_ONE_TREE / edited.n_voters**2 + _PER_SHARE * len(forget) / estimate.n_trained
    return float(harm), allowed


def check_harm(estimate: Estimate, start: Ensemble, edited: Ensemble) -> None:
    """Stop unless `edited` is near `start`, which is the original less what was plainly the forget rows'."""
    harm, allowed = measure_harm(estimate, start, edited)
    if harm > allowed:
        remedy = (
            "Retrain it without them." if estimate.complete else "Give all the retained rows, or retrain."
        )
        raise CannotForget(
            f"Forgetting these rows would add {harm:.0%} of the model's own squared error to other people's "
            f"predictions, and {allowed:.0%} is allowed for a request of this size. {remedy}"
        )
