"""One case at one level, without the files and checks around the method, so that it can be run often."""

from functools import cached_property

import numpy as np

import future_onnx
from benchmarks.case import Case
from benchmarks.figures import Figures, judge
from benchmarks.grid.bars import Level
from future_onnx.errors import BadData, CannotForget
from future_onnx.trees.routing import predict
from future_onnx.unlearn.influence.reading import estimate_influence
from future_onnx.unlearn.methods import family_of, unlearn
from future_onnx.unlearn.options import Examples, Given, Options

_STOPPED = 2.0  # the loss of a run that stops, about that of one which misses two bars


class Trial:
    def __init__(self, case: Case, level: Level) -> None:
        self.case, self.level, self._model = case, level, future_onnx.load(case.model_file())
        (self.ensemble,) = self._model.ensembles
        self.n_spent = len(case.parts["test"]) // 2 * level.has_holdout

    @cached_property
    def given(self) -> Given:
        retain = self.level.retained and self._examples(*self.case.rows(self.level.retained))
        # The product calibrates on half of a holdout.
        unseen = self._examples(*self.case.rows("test")).take(np.arange(self.n_spent // 2))
        return Given(self._examples(*self.case.rows("forget")), retain, unseen or None)

    def edited(self) -> Figures:
        """A booster keeps its trees, as it does for the small requests that the constants must serve too."""
        given, regrows = self.given, self.case.is_forest
        outcome = unlearn(
            self.ensemble, given.forget, given.retain, Options(), unseen=given.unseen, may_regrow=regrows
        )
        scores = predict(outcome.ensemble, self._examples(*self.case.probes).features)
        return judge(self.case, scores, n_spent=self.n_spent)

    def estimated(self) -> Figures:
        """Judge an edit that would give the forget rows just their estimated scores, and move no one else."""
        e, given, scores = self.ensemble, self.given, self.case.untouched.scores.copy()
        estimate = estimate_influence(e, family_of(e, given), given, Options(), np.random.default_rng(0))
        unseen = estimate.counts.forget.scores - estimate.influence
        scores[-len(unseen) :] = e.link.predict(unseen)
        return judge(self.case, scores, n_spent=self.n_spent)

    def loss(self, *, is_edited: bool) -> float:
        try:
            return self.level.loss(self.edited() if is_edited else self.estimated())
        except (BadData, CannotForget):
            return _STOPPED

    def _examples(self, features: np.ndarray, labels: np.ndarray) -> Examples:
        return Examples(
            self._model.features(list(features.T.astype(float))), labels.astype(float), len(labels)
        )
