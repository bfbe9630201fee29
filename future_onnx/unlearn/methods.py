"""The two methods behind one call."""

from collections.abc import Callable

from converters.ensemble import Ensemble, Link
from future_onnx.errors import BadData, BadUsage
from future_onnx.unlearn.calibrated import calibrate
from future_onnx.unlearn.options import Examples, Options, Outcome, Recipe
from future_onnx.unlearn.paper import follow_paper


def unlearn(
    ensemble: Ensemble,
    forget: Examples,
    retain: Examples | None,
    options: Options,
    on_progress: Callable[[float], None] | None = None,
    unseen: Examples | None = None,
) -> Outcome:
    """Return `ensemble` edited to forget these rows. `on_progress` hears the share of the work done.

    Labelled `unseen` rows, which the model never trained on, may measure the edit and hold others still.
    """
    if options.method == "future" and not ensemble.link.classifies:
        raise BadUsage("The paper's method is defined for classifiers only. Use --method calibrated.")
    if not len(forget):
        recipe = Recipe("forest" if ensemble.link is Link.PROBABILITY else "booster")
        return Outcome(ensemble, "sample" if retain else "none", forget.features, recipe=recipe)
    if options.method == "calibrated" and forget.labels is None:
        raise BadData(
            "The forget rows have no labels, and the model's own guess is wrong exactly where it matters. "
            "Add the label column and name it with --label, or use --method future, which needs none."
        )
    if options.complete and not retain:
        raise BadUsage("--complete is about the retained rows. Give them with --retain or --data.")
    method = calibrate if options.method == "calibrated" else follow_paper
    return method(ensemble, forget, retain or None, options, on_progress or (lambda _: None))
