"""Moves thresholds on the soft forest until the forget rows score as wanted, and other rows stay."""

from dataclasses import replace
from functools import partial

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Floats
from future_onnx.trees.routing import score
from future_onnx.unlearn.edits.landing import land
from future_onnx.unlearn.gradient.descent import move_thresholds
from future_onnx.unlearn.gradient.objectives import ShiftObjective
from future_onnx.unlearn.influence.estimate import Estimate
from future_onnx.unlearn.options import Options

_QUICK_STEPS = 8  # long strides do, where an edit of the leaves finishes the job
_SMALLEST_BATCH, _VISITS = 128, 2  # The latter is how many of those steps see each forget row.


def fit_thresholds(
    estimate: Estimate,
    start: Ensemble,
    wanted: Floats,
    options: Options,
    random: np.random.Generator,
    *,
    row_weight: float,
    is_last: bool,
) -> Ensemble:
    """Return `start` with the forget rows moved towards their (rows, outputs) `wanted` scores.

    `row_weight` is how many retained rows a forget row outweighs.
    """
    counts, n_trained = estimate.counts, estimate.n_trained
    link, forget, anchors = start.link, counts.forget, counts.anchors
    shift = wanted - score(start, forget.rows)
    shift *= np.einsum("nk,nk->n", shift, wanted - forget.scores)[:, None] > 0  # No row is moved back.
    if not shift.any():
        return start
    weight = link.slope(link.apply(np.vstack([(wanted + forget.scores) / 2, anchors.scores]))) + 1e-4
    weight[: len(forget)] *= row_weight
    weight[len(forget) :] *= max(n_trained - len(forget), 1) / len(anchors)
    rows, shift = np.vstack([forget.rows, anchors.rows]), np.pad(shift, [(0, len(anchors)), (0, 0)])
    if is_quick := not (is_last or options.steps):
        batch_size = min(options.batch_size, max(_SMALLEST_BATCH, _VISITS * len(forget) // _QUICK_STEPS))
        options = replace(options, steps=_QUICK_STEPS, batch_size=batch_size)
    real = rows if counts.retain else forget.rows
    landing = partial(land, start, rows=real, random=random)
    objective = ShiftObjective(rows, len(forget), shift, weight)
    return move_thresholds(start, objective, options, random, landing, is_quick=is_quick)
