"""A regression's labels beside what the model predicts, for their rows and for rows at large."""

from dataclasses import dataclass

import numpy as np

from converters.ensemble import Ensemble, Floats
from future_onnx.tables.rows import Rows, draw
from future_onnx.tables.scale import Scale

_SAMPLED_ROWS = 2000
_MADE_UP_ROWS = 256
_DRAWS_PER_FEATURE = 8
_MOST_DRAWS = 2000  # for each made-up row
MOST_TARGETS = 30  # that are checked


@dataclass(frozen=True, repr=False)
class Predicted:
    """Some rows of a table, with its largest and smallest labels."""

    labels: Floats  # (rows, targets), or (rows,) for one of them
    values: Floats  # alike
    n_total: int

    @classmethod
    def of(cls, rows: Rows) -> "Predicted":
        assert rows.labels is not None
        labels = rows.labels.reshape(len(rows), -1)[:, :MOST_TARGETS]
        extremes = np.concatenate([labels.argmin(axis=0), labels.argmax(axis=0)])
        picked = np.union1d(draw(len(rows), _SAMPLED_ROWS, 0), extremes)
        return cls(labels[picked], _served(rows.take(picked)), rows.n_total)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def errors(self) -> Floats:
        return self.labels - self.values

    def target(self, at: int, scale: Scale) -> "Predicted":
        return Predicted(self.labels[:, at], scale.to_labels(self.values)[:, at], self.n_total)


def usual_outputs(rows: Rows) -> Floats:
    """Return (rows, targets) outputs for rows made up of the model's thresholds, which lie where rows did."""
    random, ensemble = np.random.default_rng(0), rows.model.ensembles[0]
    rows = rows.sample(_MADE_UP_ROWS)
    features = rows.features[np.arange(_MADE_UP_ROWS) % len(rows)].astype(np.float64)
    if len(splits := np.flatnonzero(ensemble.has_threshold)):
        n_draws = min(_DRAWS_PER_FEATURE * features.shape[1], _MOST_DRAWS)
        nodes = random.choice(splits, (_MADE_UP_ROWS, n_draws))
        cuts = ensemble.cut[nodes]
        cuts = np.where(random.random(cuts.shape) < 0.5, cuts, np.nextafter(cuts, np.inf))
        np.put_along_axis(features, ensemble.feature[nodes], cuts, axis=1)
    outputs = _by_trees(rows.model.ensembles, features)
    if not rows.model.has_opaque_tail:
        return outputs
    # A median of the trees stays in their units, and a transformed target does not.
    served = _served(rows)
    gaps = np.abs(served - _by_trees(rows.model.ensembles, rows.features))
    return outputs if (gaps <= np.ptp(outputs, axis=0)).all() else served


def _served(rows: Rows) -> Floats:
    if rows.model.has_opaque_tail:
        return rows.model.predict(rows.columns).scores[:, :MOST_TARGETS].astype(np.float64)
    return _by_trees(rows.model.ensembles, rows.features)


def _by_trees(ensembles: tuple[Ensemble, ...], features: Floats) -> Floats:
    from converters.routing import predict

    values: Floats = np.mean([predict(ensemble, features) for ensemble in ensembles], axis=0)
    return values[:, :MOST_TARGETS]
