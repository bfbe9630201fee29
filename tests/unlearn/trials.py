"""Small seeded experiments against true retraining."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

import future_onnx
from future_onnx.trees.routing import predict
from future_onnx.unlearn.methods import unlearn
from future_onnx.unlearn.options import Examples, Options
from tests.zoo import make_rows, train

SETTINGS = {
    "forest": {"n_estimators": 50},
    "extra": {"n_estimators": 40},
    "xgboost": {"n_estimators": 60, "max_depth": 5},
    "lightgbm": {"n_estimators": 100, "num_leaves": 24},
    "catboost": {"iterations": 150, "learning_rate": 0.06},
    "gbdt": {"n_estimators": 40, "max_depth": 5},
}
MOST_LEFT = {1: 0.15, 0.1: 0.25, 0: 0.35}  # by the share of the retained rows given


def fit(trainer, rows, labels, format="onnx", seed=0, **settings):
    return future_onnx.load(train(trainer, rows, labels, format, seed, **SETTINGS[trainer] | settings)[1])


def examples(rows, labels):
    return Examples(np.asarray(rows, float), np.asarray(labels, float), len(rows))


def forget_first(model, rows, labels, n_forget, share=1.0, *, may_regrow=True, **options):
    """Forget the first rows, giving this share of the others."""
    kept = slice(n_forget, n_forget + round(share * (len(rows) - n_forget)))
    retain = examples(rows[kept], labels[kept]) if share else None
    return unlearn(
        model.ensembles[0],
        examples(rows[:n_forget], labels[:n_forget]),
        retain,
        Options(**options),
        may_regrow=may_regrow,
    )


@dataclass(frozen=True)
class Trial:
    model: object
    retrains: list
    rows: np.ndarray
    labels: np.ndarray
    n_forget: int
    unseen: tuple

    def forget(self, share=1.0, **options):
        return forget_first(self.model, self.rows, self.labels, self.n_forget, share, **options)

    def errors(self, ensemble, power=1):
        """Return the mean error on the forget rows and on unseen rows."""
        groups = (self.rows[: self.n_forget], self.labels[: self.n_forget]), self.unseen
        return np.array([self._errors(ensemble, *group, power).mean() for group in groups])

    def _errors(self, ensemble, rows, labels, power=1):
        predicted = predict(ensemble, rows)
        truth = labels[:, None] == np.arange(predicted.shape[1]) if self.model.classes else labels[:, None]
        return (np.abs(predicted - truth) ** power).sum(axis=1)

    def left(self, ensemble):
        """Return the memorisation left: 1 is untouched, 0 is retrained, and below 0 is overshoot."""
        reference = np.mean([self.errors(retrain) for retrain in self.retrains], axis=0)
        ours, untouched = (
            np.diff(self.errors(e) - reference)[0] for e in (ensemble, self.model.ensembles[0])
        )
        return ours / untouched

    def check(self, share, *, known_miss=0.0, **options):
        """Assert the documented bar on `left`, give or take three standard errors, and little harm.

        A case that docs/benchmarks.md lists as a miss is reported as one while it stays below `known_miss`.
        """
        edited, n_unseen = self.forget(share, **options).ensemble, len(self.unseen[0])
        first, second = (self._errors(retrain, *self.unseen) for retrain in self.retrains)
        gap = np.diff(self.errors(self.model.ensembles[0]) - self.errors(self.retrains[0]))[0]
        chance = np.std(first - second) * np.sqrt(0.75 / self.n_forget + 0.75 / n_unseen) / gap
        left, bar = abs(self.left(edited)), max(MOST_LEFT[share], 3 * chance)
        assert self.harm(edited) < 1.08
        if known_miss and bar < left < known_miss:
            pytest.xfail(f"left is {left:.2f}")
        assert left <= bar, left

    def harm(self, ensemble):
        """Return the squared error on unseen rows, over that of the worst retrain."""
        return self.errors(ensemble, 2)[1] / max(self.errors(retrain, 2)[1] for retrain in self.retrains)


@cache
def trial(trainer, task, fraction=0.1, **settings):
    (rows, labels), unseen = make_rows(task, 3000, seed=11), make_rows(task, 3000, seed=12)
    n_forget = round(fraction * len(rows))
    retrains = [
        fit(trainer, rows[n_forget:-seed], labels[n_forget:-seed], seed=seed, **settings).ensembles[0]
        for seed in (3, 9)
    ]
    return Trial(fit(trainer, rows, labels, **settings), retrains, rows, labels, n_forget, unseen)
