"""A booster's leaves without the forget rows.

Each stored step is adjusted by the difference between the Newton steps with and without them, so that
what the replay cannot see, such as row sampling, cancels. Trees are taken in order, each seeing what the
earlier ones did.
"""

from dataclasses import replace

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Floats
from future_onnx.trees.routing import sum_leaves
from future_onnx.unlearn.influence.booster.replay import add_moments
from future_onnx.unlearn.influence.booster.training import Training


def refit_steps(training: Training, unseen: Floats, n_trained: float) -> Ensemble:
    """Return the refitted ensemble. `unseen` is the curvature of retained rows that were not replayed."""
    counts, booster, newton = training.counts, training.booster, training.newton
    e, forget, anchors, rate, unit = (
        counts.ensemble,
        training.forget,
        training.anchors,
        training.rates,
        newton.unit,
    )
    seen_gradient, seen = anchors.gradient * counts.labelled, anchors.curvature * bool(counts.retain)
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
    n_skipped = max(len(counts.retain or ()) - len(counts.anchors), 0)
    damping = max(newton.damping, unit * (0.5 + 10 * min(newton.misfit + n_skipped / counts.n_given, 1)))
    before = rate * (gradient + forget.gradient) / (kept + forget.curvature + damping)
    # An outlier shows whether it was sampled, so there the stored step's departure from ours goes too.
    scale = kept / (anchors.curvature + unit * (unseen > 0) + 1e-30)
    spread = (anchors.square + anchors.square[e.roots[e.tree]] / len(counts.anchors)) * np.maximum(scale, 1)
    outlying = forget.gradient**2 / (forget.gradient**2 + 25 * spread + 1e-30)
    before += counts.labelled * outlying * (booster.steps - before)

    scale *= counts.labelled  # Anchors that the model labelled would only teach the leaves their old values.
    shift = _start_shift(training, n_trained)
    # A class with no rows left has a start far below the others, and nothing for its leaves to say.
    survives = (shift > -8)[e.first_output[e.tree, None] + np.arange(e.value.shape[1])] | (
        not e.link.classifies
    )
    steps, scores = booster.steps.copy(), np.tile(booster.start + shift, (len(counts.anchors), 1))
    change = -np.stack([anchors.gradient, anchors.curvature, anchors.square], axis=2)
    new_gradient, new_curvature = change[..., 0], change[..., 1]
    for trees, members in booster.rounds:
        leaves, nodes = counts.anchors.leaves[trees], slice(e.offsets[trees.start], e.offsets[trees.stop])
        turn = np.zeros(len(leaves), np.intp)
        add_moments(members, leaves, turn, counts.anchors, training.loss, scores[None], change)
        curvature = np.maximum(kept[nodes] + scale[nodes] * new_curvature[nodes], 0) + damping
        after = rate[nodes] * (gradient[nodes] + scale[nodes] * new_gradient[nodes]) / curvature
        steps[nodes] += (after - before[nodes]) * e.is_leaf[nodes, None]
        steps[nodes] *= survives[nodes]
        sum_leaves(members, leaves, steps, scores)
    return replace(e, value=e.value + (steps - booster.steps), base=e.base + shift)


def _start_shift(training: Training, n_trained: float) -> Floats:
    """Return the (outputs,) change of a starting score that is the mean of all labels."""
    counts, booster = training.counts, training.booster
    link, forgotten, retained = counts.ensemble.link, counts.forget.labels, counts.anchors.labels
    n_retained = n_trained - len(forgotten)
    is_weighted = np.ptp(counts.anchors.weights) > 0
    if not counts.labelled or n_retained < 1 or is_weighted or training.loss.searches_line:
        return np.zeros_like(booster.start)
    mean, kept = link.apply(booster.start[None])[0], retained.mean(axis=0)
    error = retained.std(axis=0) / np.sqrt(len(retained)) + 1e-6 * np.abs(mean)
    without = (n_trained * mean - forgotten.sum(axis=0)) / n_retained
    if len(retained) >= 20 * max(2, len(mean)):
        # Where forget rows have plainly drawn the mean their way, the retained rows' own is a better guess.
        drawn = ((mean - kept) * (forgotten.mean(axis=0) - mean) > 0) & (np.abs(mean - kept) > 5 * error)
        without = kept if drawn.any() else without
    if (np.abs(without - kept) > 5 * error).any():  # The start was not their mean.
        return np.zeros_like(booster.start)
    shift: Floats = link.invert(without) - link.invert(mean)
    return shift
