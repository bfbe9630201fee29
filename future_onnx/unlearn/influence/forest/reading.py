"""From a forest's node counts to its `Estimate`."""

from dataclasses import replace

import numpy as np

from future_onnx.kernels import in_background
from future_onnx.trees.ensemble import Floats
from future_onnx.unlearn import constants
from future_onnx.unlearn.influence.estimate import Estimate, within_range
from future_onnx.unlearn.influence.forest.bootstrap import measure_gain, refine
from future_onnx.unlearn.influence.forest.paths import Paths, grown_out_leaves
from future_onnx.unlearn.influence.forest.sampling import read_sampling
from future_onnx.unlearn.influence.forest.size import (
    count_trained,
    guess_trained,
    reproduces_leaves,
    with_fractions,
)
from future_onnx.unlearn.influence.scale import measure_scale
from future_onnx.unlearn.options import Recipe
from future_onnx.unlearn.recipe.weights import choose_class_weights
from future_onnx.unlearn.rows.counts import NodeCounts


def read_forest(counts: NodeCounts) -> Estimate:
    counts = counts.with_weights(choose_class_weights(counts))
    e, complete = counts.ensemble, counts.is_complete(reproduces_leaves(counts))
    grown_out = grown_out_leaves(e, counts.forget)
    sampling = read_sampling(counts, grown_out)
    n_counted = counts.counted(complete, count_trained(counts, sampling))
    n_trained = n_counted or guess_trained(counts, bool(grown_out.any()), sampling)

    await_count = in_background(lambda: counts.remaining(n_trained, at_most=True))
    remaining = counts.remaining(n_trained)
    if n_counted and not complete:
        remaining = with_fractions(counts, remaining, sampling)
    doubt = constants.COUNTED_DOUBT if n_counted and counts.sees_retained else constants.GUESSED_DOUBT
    paths, bootstrapped = measure_gain(Paths.of(counts, remaining, grown_out, sampling), n_trained, doubt)
    influence = refine(paths, bootstrapped, complete)
    # Beside a bootstrap or the file's counts, which say more, a holdout only checks what was trained on.
    scale = _holdout_scale(paths, influence, 0 if bootstrapped or e.count is not None else doubt)
    influence = within_range(counts, scale * influence)
    if not e.link.classifies and e.value.shape[1] > 1:
        # Splits shared by several targets were chosen for the one with the largest units.
        spread = counts.anchors.scores.std(axis=0)
        influence *= spread / max(spread.max(), 1e-300)
    drawn = sampling if bootstrapped or sampling < 1 else None
    recipe = Recipe("forest", trained_rows=round(n_trained), row_sampling=drawn and round(drawn, 2))
    return Estimate(counts, recipe, complete, n_trained, influence, await_count())


def _holdout_scale(paths: Paths, influence: Floats, doubt: float) -> float:
    counts = paths.counts
    if not (counts.unseen and (formula := np.abs(paths.influence(counts.forget)).sum())):
        return 1.0
    # The holdout judges the formula, at the total to which the bootstrap has since corrected it.
    paths = replace(paths, gain=float(paths.gain * np.abs(influence).sum() / formula))
    retained = paths.split(counts.probes) if counts.labelled else None
    unseen = paths.split(counts.unseen, is_trained=False)
    return measure_scale(counts, paths.split(counts.forget), retained, unseen, doubt)
