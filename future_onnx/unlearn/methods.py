"""The two methods behind one call."""

from collections.abc import Callable

import numpy as np

from converters.ensemble import Ensemble
from future_onnx.errors import BadUsage
from future_onnx.unlearn.anchors import make_anchors
from future_onnx.unlearn.options import Examples, Options, Outcome


def unlearn(
    ensemble: Ensemble,
    forget: Examples,
    retain: Examples | None,
    options: Options,
    on_progress: Callable[[float], None] | None = None,
) -> Outcome:
    """Return `ensemble` edited to forget these rows."""
    from future_onnx.unlearn.descent import move_thresholds
    from future_onnx.unlearn.objectives import PaperObjective

    if not ensemble.link.classifies:
        raise BadUsage("The paper's method is defined for classifiers only. Use --method calibrated.")
    if not len(forget):
        return Outcome(ensemble, "none", forget.features)
    random = np.random.default_rng(options.seed)
    anchors = retain.features if retain else make_anchors(ensemble, forget.features, 20_000, random)
    rows = np.vstack([forget.features, anchors])
    objective = PaperObjective(
        rows, len(forget), retain.labels if retain else None, options.alpha, options.beta
    )
    edited = move_thresholds(ensemble, objective, options, random, on_progress or (lambda _: None))
    return Outcome(edited, "sample" if retain else "none", anchors)
