"""The edit of a model's trees, which a request and its rehearsal share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from future_onnx.errors import BadData
from future_onnx.evidence import History
from future_onnx.jobs.holdout import split_holdout
from future_onnx.tables import Request, Rows
from future_onnx.trees.ensemble import Ensemble
from future_onnx.unlearn.methods import unlearn
from future_onnx.unlearn.options import Examples, Options, Outcome
from future_onnx_converters.model import Model


@dataclass(frozen=True, repr=False)
class Edit:
    ensembles: list[Ensemble]
    outcome: Outcome  # which claims only what holds for all of them
    auditors: Rows | None  # the holdout rows that did not steer it
    n_calibrated: int  # and how many did

    @property
    def is_approximate(self) -> bool:
        return self.outcome.technique != "regrow"


def edit_trees(
    model: Model,
    request: Request,
    options: Options,
    on_progress: Callable[[float], None],
    *,
    may_regrow: bool = True,
) -> Edit:
    unseen, untouched = split_holdout(request.holdout, options.seed) or (None, None)
    follows_edits = any(entry.knowledge != "all" for entry in History.parse(model.history).requests)
    forget = _examples(request.forget)
    retain = _examples(request.retain, request.has_table, follows_edits) if request.retain else None
    strangers = _examples(unseen) if unseen else None
    if model.encodes_targets:  # Even its training rows then look new to the trees.
        options = replace(options, allow_misfit=True)

    def report(n_done: int, share: float) -> None:
        on_progress((n_done + share) / len(model.ensembles))

    outcomes = [
        unlearn(e, forget, retain, options, partial(report, i), unseen=strangers, may_regrow=may_regrow)
        for i, e in enumerate(model.ensembles)
    ]
    ensembles = model.storable([outcome.ensemble for outcome in outcomes])
    if unseen and any(outcome.used_unseen for outcome in outcomes):
        return Edit(ensembles, _weakest(outcomes), untouched, len(unseen))
    return Edit(ensembles, _weakest(outcomes), request.holdout, 0)


def _weakest(outcomes: list[Outcome]) -> Outcome:
    least = min(outcomes, key=lambda outcome: ("none", "sample", "all").index(outcome.knowledge))
    weakest = min(outcomes, key=lambda outcome: (outcome.technique == "regrow", outcome.regrown_below or 0))
    return replace(weakest, knowledge=least.knowledge, anchors=least.anchors, recipe=outcomes[0].recipe)


def _examples(rows: Rows, is_table: bool = False, follows_edits: bool = False) -> Examples:
    load_all = (lambda: _examples(rows.everyone(), is_table, follows_edits)) if rows.load_all else None
    labels = None if rows.labels is None else rows.model.as_trained(rows.labels)
    if labels is not None and np.isnan(labels).any():
        raise BadData(
            "A label lies outside all that the steps after the trees can give, so the model was not trained "
            "on it. Write the labels in the units of the model's output."
        )
    return Examples(rows.features, labels, rows.n_total, load_all, is_table, follows_edits, rows.weights)
