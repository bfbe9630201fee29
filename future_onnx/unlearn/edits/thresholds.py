"""Reaches for the same target with thresholds alone, on the paper's engine."""

from collections.abc import Callable

import numpy as np

from converters.ensemble import Ensemble
from converters.routing import score
from future_onnx.unlearn.gradient.descent import move_thresholds
from future_onnx.unlearn.gradient.objectives import ShiftObjective
from future_onnx.unlearn.influence.census import Census
from future_onnx.unlearn.influence.estimate import Estimate
from future_onnx.unlearn.influence.target import Target
from future_onnx.unlearn.options import Options

_URGENCY = 10.0  # how many retained rows a forget row outweighs


def fit_thresholds(
    census: Census,
    estimate: Estimate,
    start: Ensemble,
    target: Target,
    options: Options,
    on_progress: Callable[[float], None],
) -> Ensemble:
    link, forget, anchors = start.link, census.forget, census.anchors
    wanted = target.scores + target.shift
    shift = np.vstack([wanted - score(start, forget.rows), np.zeros(anchors.scores.shape)])
    weight = link.slope(link.apply(np.vstack([(wanted + forget.scores) / 2, anchors.scores]))) + 1e-4
    weight[: len(forget)] *= _URGENCY
    weight[len(forget) :] *= (estimate.n_trained - len(forget)) / len(anchors)
    objective = ShiftObjective(np.vstack([forget.rows, anchors.rows]), len(forget), shift, weight)
    return move_thresholds(start, objective, options, np.random.default_rng(options.seed), on_progress)
