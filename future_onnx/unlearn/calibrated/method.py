"""The calibrated method, start to finish."""

from collections.abc import Callable

import numpy as np

from converters.ensemble import Ensemble, Link
from converters.routing import score
from future_onnx.unlearn.calibrated import traces
from future_onnx.unlearn.calibrated.booster.reading import read_booster
from future_onnx.unlearn.calibrated.census import Census, take_census
from future_onnx.unlearn.calibrated.estimate import Estimate
from future_onnx.unlearn.calibrated.fitting import fit_leaves
from future_onnx.unlearn.calibrated.forest.reading import read_forest
from future_onnx.unlearn.calibrated.recipe import class_weights, is_bagged
from future_onnx.unlearn.calibrated.target import Target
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
    if estimate.complete:
        edited = traces.prune(census, traces.reseat(census, estimate.refitted))
    else:
        edited = traces.hide_extremes(census, estimate.refitted)
    target = Target.of(census, estimate, edited)
    if options.edit == "all":
        edited = fit_leaves(census, estimate, edited, target, random)
    else:
        edited = fit_thresholds(census, estimate, target, options, lambda done: on_progress(0.6 + 0.4 * done))
    on_progress(1.0)
    knowledge: Knowledge = "all" if estimate.complete else "sample" if retain else "none"
    return Outcome(edited, knowledge, census.anchors.rows)


def read_model(census: Census) -> Estimate:
    e, bagged, weights = census.ensemble, is_bagged(census), class_weights(census)
    # A forest of margins holds Newton steps from one shared start: a booster with a single round.
    if bagged and e.link in (Link.PROBABILITY, Link.IDENTITY):
        return read_forest(census, weights)
    return read_booster(census, weights, side_by_side=bagged)


def fit_thresholds(
    census: Census, estimate: Estimate, target: Target, options: Options, on_progress: Callable[[float], None]
) -> Ensemble:
    """Reach for the same target with thresholds alone, on the paper's engine."""
    from future_onnx.unlearn.gradient.descent import move_thresholds
    from future_onnx.unlearn.gradient.objectives import ShiftObjective

    e, forget, anchors = census.ensemble, census.forget, census.anchors
    start = (
        traces.close(census, traces.reseat(census, e))
        if estimate.complete
        else traces.hide_extremes(census, e)
    )
    wanted = target.scores + target.shift
    shift = np.vstack([wanted - score(start, forget.rows), np.zeros(anchors.scores.shape)])
    weight = e.link.slope(e.link.apply(np.vstack([(wanted + forget.scores) / 2, anchors.scores]))) + 1e-4
    weight[: len(forget)] *= 10
    weight[len(forget) :] *= (estimate.n_trained - len(forget)) / len(anchors)
    objective = ShiftObjective(np.vstack([forget.rows, anchors.rows]), len(forget), shift, weight)
    return move_thresholds(start, objective, options, np.random.default_rng(options.seed), on_progress)
