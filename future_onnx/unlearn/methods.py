"""The two methods behind one call, and the promises that both keep."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from future_onnx.errors import BadData, BadUsage
from future_onnx.trees.ensemble import Ensemble
from future_onnx.unlearn.calibrated import calibrate
from future_onnx.unlearn.options import Examples, Given, Options, Outcome, Recipe
from future_onnx.unlearn.paper import follow_paper
from future_onnx.unlearn.recipe.monotone import Monotone
from future_onnx.unlearn.recipe.shape import Family, read_family
from future_onnx.unlearn.recipe.stated import check_stated, with_stated
from future_onnx.unlearn.rows.anchors import make_anchors
from future_onnx.unlearn.statistics import correct_statistics

_GLANCE_ROWS = 1000


def unlearn(
    ensemble: Ensemble,
    forget: Examples,
    retain: Examples | None,
    options: Options,
    on_progress: Callable[[float], None] | None = None,
    unseen: Examples | None = None,
    *,
    may_regrow: bool = True,
) -> Outcome:
    """Return `ensemble` edited to forget these rows. `on_progress` hears the share of the work done.

    Labelled `unseen` rows, which the model never trained on, may measure the edit and hold others still.
    """
    given = Given(forget, retain or None, unseen or None, may_regrow)
    _check_usage(ensemble, given, options)
    family = family_of(ensemble, given)
    check_stated(ensemble, family, options)
    monotone = Monotone.of(ensemble, only_plain=family is Family.FOREST)
    if len(forget):
        method = calibrate if options.method == "calibrated" else follow_paper
        outcome = method(ensemble, family, given, options, on_progress or (lambda _: None))
        outcome = replace(outcome, ensemble=monotone.restore(outcome.ensemble))
        outcome = replace(
            outcome, ensemble=correct_statistics(ensemble, family, given, outcome, options.seed)
        )
    else:
        outcome = Outcome(ensemble, "sample" if retain else "none", forget.features)
    recipe = outcome.recipe or Recipe("forest" if family is Family.FOREST else "booster")
    recipe = replace(recipe, rising=monotone.features(1), falling=monotone.features(-1))
    return replace(outcome, recipe=with_stated(recipe, options))


def _check_usage(e: Ensemble, given: Given, options: Options) -> None:
    if options.method == "future" and not e.link.classifies:
        raise BadUsage("The paper's method is defined for classifiers only. Use --method calibrated.")
    if not len(given.forget):
        return
    if options.method == "calibrated" and given.forget.labels is None:
        raise BadData(
            "The forget rows have no labels, and the model's own guess is wrong exactly where it matters. "
            "Add the label column and name it with --label."
        )
    if options.complete and not given.retain:
        raise BadUsage("--complete is about the retained rows. Give them with --retain or --data.")


def family_of(e: Ensemble, given: Given) -> Family:
    if given.retain:
        return read_family(e, given.retain.features[:: 1 + len(given.retain) // _GLANCE_ROWS])
    real = given.forget.features if len(given.forget) else np.zeros((1, e.n_features))
    return read_family(e, make_anchors(e, real, _GLANCE_ROWS, np.random.default_rng(0)))
