"""A booster's leaves without the forget rows.

Each stored step is adjusted by the difference between the Newton steps with and without them, so that
what the replay cannot see, such as row sampling, cancels. Trees are taken in order, each seeing what the
earlier ones did.
"""

from dataclasses import replace

import numpy as np

from converters.ensemble import Ensemble, Floats
from converters.routing import sum_leaves, sum_rows
from future_onnx.unlearn.calibrated.booster.training import Training


def refit_steps(training: Training, unseen: Floats, n_trained: float) -> Ensemble:
    """Return the refitted ensemble. `unseen` is the curvature of retained rows that were not replayed."""
    census, booster, newton = training.census, training.booster, training.newton
    e, forget, anchors, rate, unit = (
        census.ensemble,
        training.forget,
        training.anchors,
        newton.rate,
        newton.unit,
    )
    seen_gradient, seen = anchors.gradient * census.labelled, anchors.curvature * bool(census.retain)
    kept = seen + unseen
    # The stored step implies the gradient of the unseen rows, unless the forget rows drown it out.
    implied = (
        booster.steps * (kept + forget.curvature + newton.damping) / rate - forget.gradient - seen_gradient
    )
    crowding = forget.curvature / (forget.curvature + kept + 1e-30)
    gradient = seen_gradient + unseen * (
        (1 - crowding) * implied / (unseen + unit) + crowding * seen_gradient / (seen + unit)
    )
    # The less that we know of the trainer's steps, the less a small leaf is allowed to swing.
    damping = max(newton.damping, unit * (0.5 + 10 * min(newton.misfit, 1)))
    before = rate * (gradient + forget.gradient) / (kept + forget.curvature + damping)
    # An outlier shows whether it was sampled, so there the stored step's departure from ours goes too.
    scale = kept / (anchors.curvature + unit * (unseen > 0) + 1e-30)
    spread = (anchors.square + anchors.square[e.roots[e.tree]] / len(census.anchors)) * np.maximum(scale, 1)
    outlying = forget.gradient**2 / (forget.gradient**2 + 25 * spread + 1e-30)
    before += census.labelled * outlying * (booster.steps - before)

    shift = _start_shift(training, n_trained)
    steps, scores = booster.steps.copy(), np.tile(booster.start + shift, (len(census.anchors), 1))
    new_gradient, new_curvature = -anchors.gradient, -anchors.curvature
    for trees, members in booster.rounds:
        leaves, nodes = census.anchors.leaves[trees], slice(e.offsets[trees.start], e.offsets[trees.stop])
        residual, slope = booster.derivatives(census.anchors.labels, scores)
        sum_rows(members, leaves, residual, new_gradient)
        sum_rows(members, leaves, slope, new_curvature)
        curvature = np.maximum(kept[nodes] + scale[nodes] * new_curvature[nodes], 0) + damping
        after = rate * (gradient[nodes] + scale[nodes] * new_gradient[nodes]) / curvature
        steps[nodes] += (after - before[nodes]) * e.is_leaf[nodes, None]
        sum_leaves(members, leaves, steps, scores)
    return replace(e, value=e.value + (steps - booster.steps), base=e.base + shift)


def _start_shift(training: Training, n_trained: float) -> Floats:
    """Return the (outputs,) change of a starting score that is the mean of all labels."""
    census, booster = training.census, training.booster
    link, forgotten, retained = census.ensemble.link, census.forget.labels, census.anchors.labels
    n_retained = n_trained - len(forgotten)
    if not census.labelled or n_retained < 1 or booster.weights is not None:
        return np.zeros_like(booster.start)
    mean = link.apply(booster.start[None])[0]
    without = (n_trained * mean - forgotten.sum(axis=0)) / n_retained
    error = retained.std(axis=0) / np.sqrt(len(retained)) + 0.25 * np.abs(without - mean)
    if (np.abs(without - retained.mean(axis=0)) > 5 * error + 1e-6).any():
        return np.zeros_like(booster.start)
    # Where the forget rows outweigh the sampling error, the retained rows' own mean is the better guess.
    without = np.where(
        np.abs(without - mean) > 20 * retained.std(axis=0) / np.sqrt(len(retained)),
        retained.mean(axis=0),
        without,
    )
    shift: Floats = link.invert(without) - link.invert(mean)
    return shift
