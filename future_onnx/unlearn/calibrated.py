"""The calibrated method, start to finish."""

from collections.abc import Callable

import numpy as np

from converters.ensemble import Ensemble, Link
from future_onnx.unlearn.edits import traces
from future_onnx.unlearn.edits.leaves import fit_leaves
from future_onnx.unlearn.influence.booster.reading import read_booster
from future_onnx.unlearn.influence.census import Census, take_census
from future_onnx.unlearn.influence.estimate import Estimate
from future_onnx.unlearn.influence.forest.reading import read_forest
from future_onnx.unlearn.influence.recipe import class_weights, is_bagged
from future_onnx.unlearn.influence.target import Target
from future_onnx.unlearn.options import Examples, Knowledge, Options, Outcome


def calibrate(
    ensemble: Ensemble,
    forget: Examples,
    retain: Examples | None,
    options: Options,
    on_progress: Callable[[float], None],
) -> Outcome:
    random = np.random.default_rng(options.seed)
    census = take_census(ensemble, forget, retain, random)
    on_progress(0.3)
    estimate = read_model(census)
    on_progress(0.6)
    edited = traces.remove(census, estimate.refitted, estimate.complete)
    target = Target.of(census, estimate, edited)
    if options.edit == "all":
        edited = fit_leaves(census, estimate, edited, target, random)
    else:
        from future_onnx.unlearn.edits.thresholds import fit_thresholds  # loads torch

        start = traces.remove(census, ensemble, estimate.complete, may_delete=False)
        edited = fit_thresholds(
            census, estimate, start, target, options, lambda done: on_progress(0.6 + 0.4 * done)
        )
    on_progress(1.0)
    knowledge: Knowledge = "all" if estimate.complete else "sample" if retain else "none"
    return Outcome(edited, knowledge, census.anchors.rows)


def read_model(census: Census) -> Estimate:
    e, bagged, weights = census.ensemble, is_bagged(census), class_weights(census)
    # A forest of margins holds Newton steps from one shared start: a booster with a single round.
    if bagged and e.link in (Link.PROBABILITY, Link.IDENTITY):
        return read_forest(census, weights)
    return read_booster(census, weights, side_by_side=bagged)
