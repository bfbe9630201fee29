"""Whether holdout rows can stand in for the forget rows. No edit can sway the answer."""

import numpy as np

from converters.ensemble import Floats
from converters.model import Model
from future_onnx.evidence.statistics import Matching, Strata

_LEVEL = 0.01  # how often rows drawn alike are called unlike
_LEAST_GAP = 0.05  # large tables differ significantly in ways too small to matter
_MOST_FEATURES = 200
_LEAST_MATCHED = 0.9
_LEAST_SURPRISE = np.log(1e4)


def has_like_features(model: Model, features: Floats, matching: Matching) -> bool:
    """Test each of the most used (rows, features) columns, within strata. A backdoor's trigger fails this."""
    if matching.n_forget < _LEAST_MATCHED * matching.is_forget.sum():
        return False
    uses = sum(np.bincount(e.feature[~e.is_leaf], minlength=features.shape[1]) for e in model.ensembles)
    tested = np.argsort(-uses, kind="stable")[: min(_MOST_FEATURES, np.count_nonzero(uses))]
    gaps = (matching.gap(features[:, column]) for column in tested)
    return not any(gap > _LEAST_GAP and p_value < _LEVEL / len(tested) for gap, p_value in gaps)


def whole_classes(n_classes: int, forget: Floats | None, retained: Floats | None, holdout: Floats) -> Strata:
    """Return the classes that the request seems to remove outright, given each group's labels.

    Such a class is far commoner in the forget rows than chance allows, and no retained row has it.
    """
    if n_classes < 3 or forget is None or not len(forget):
        return np.empty(0, np.intp)
    n_forget, n_holdout, n_retained = (
        np.bincount(np.asarray([] if labels is None else labels, np.intp), minlength=n_classes)
        for labels in (forget, holdout, retained)
    )
    share = (n_forget + 0.5) / (len(forget) + 1)
    usual = (n_holdout + 0.5) / (len(holdout) + 1)
    surprise = len(forget) * (share * np.log(share / usual) + (1 - share) * np.log((1 - share) / (1 - usual)))
    crowded = (share > np.minimum(2 * usual, (1 + usual) / 2)) & (surprise > _LEAST_SURPRISE)
    return np.flatnonzero(crowded & (n_retained == 0))
