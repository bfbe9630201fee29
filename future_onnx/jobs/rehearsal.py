"""A verdict for a request that is too small to test: forget stand-ins too, in a copy, and audit that."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from future_onnx.errors import BadData, CannotForget
from future_onnx.evidence import Check, Evidence
from future_onnx.evidence.findings import Rehearsal
from future_onnx.evidence.predictions import side_by_side
from future_onnx.evidence.rehearsal import (
    count_stand_ins,
    judge_rehearsal,
    not_rehearsed,
    with_rehearsal,
)
from future_onnx.jobs.procedure import Edit, edit_trees
from future_onnx.jobs.settings import Settings
from future_onnx.tables import Request, Rows
from future_onnx.tables.other_columns import ids_of
from future_onnx.trees.ensemble import Flags
from future_onnx_converters.model import Model

_MOST_FOR_ONE = 0.1  # of the stand-in rows. An id that owns more is more likely a blank than a person.


def rehearse(
    original: Model, request: Request, real: Edit, evidence: Evidence, settings: Settings,
    on_progress: Callable[[float], None],
) -> Evidence:  # fmt: skip
    """Return `evidence` with the verdict of a rehearsal. Nothing of the copy outlives this call."""
    return with_rehearsal(evidence, *_rehearse(original, request, real, settings, on_progress))


def _rehearse(
    original: Model, request: Request, real: Edit, settings: Settings, on_progress: Callable[[float], None]
) -> tuple[Check, Rehearsal | None]:
    assert request.holdout and real.auditors
    if not request.retain or request.retain.labels is None:
        return not_rehearsed("that needs the other training rows and their labels (--data)"), None
    seed, tolerance = settings.options.seed, settings.gates.max_membership
    table = request.retain.everyone()
    n_stand_ins = count_stand_ins(len(table), len(real.auditors), tolerance)
    if not n_stand_ins:
        return not_rehearsed("there are too few retained or holdout rows"), None

    # Each week's model draws others, so that one unlucky draw does not come back all year.
    random = np.random.default_rng([seed, int(original.sha256, 16)])
    is_stand_in = _draw(table, request.holdout, n_stand_ins, random)
    if is_stand_in.sum() < n_stand_ins / 2:
        return not_rehearsed("the retained rows belong to too few people"), None
    stand_ins, rest = (table.take(np.flatnonzero(flags)) for flags in (is_stand_in, ~is_stand_in))
    retain = rest.sample(len(request.retain), seed)
    retain = replace(retain, load_all=lambda: rest) if len(retain) < len(rest) else retain
    # The request's own rows go too, or the table would no longer be whole.
    padded = replace(request, forget=_joined(request.forget, stand_ins), retain=retain)
    try:
        edit = edit_trees(original, padded, settings.options, on_progress, may_regrow=not real.is_approximate)
    except (CannotForget, BadData):
        return not_rehearsed("the method declined to forget the stand-ins", "other_procedure"), None
    if edit.outcome.technique != real.outcome.technique:
        return not_rehearsed("the stand-ins were forgotten by another technique", "other_procedure"), None

    copy = original.reload(original.patch(edit.ensembles))
    auditors = edit.auditors if edit.n_calibrated else real.auditors
    assert auditors
    return judge_rehearsal(
        original, copy, _that_counted(stand_ins), _that_counted(retain), auditors,
        tolerance=tolerance, scale=request.scale, seed=seed, needs_effect=edit.is_approximate,
    )  # fmt: skip


def _draw(table: Rows, holdout: Rows, n_rows: int, random: np.random.Generator) -> Flags:
    """Flag about `n_rows` at random, so that once forgotten they are just like holdout rows.

    That takes whole people, unless holdout rows have owners in the table too.
    """
    ids, unseen_ids = ids_of(table), ids_of(holdout)
    owners = np.arange(len(table))
    if ids is not None and (unseen_ids is None or set(ids).isdisjoint(unseen_ids)):
        owners = np.unique(ids.astype(str), return_inverse=True)[1]
    sizes = np.bincount(owners)
    order = random.permutation(np.flatnonzero(sizes <= _MOST_FOR_ONE * n_rows))
    return np.isin(owners, order[np.cumsum(sizes[order]) <= n_rows])


def _that_counted(rows: Rows) -> Rows:
    return rows if rows.weights is None else rows.take(np.flatnonzero(rows.weights))


def _joined(first: Rows, second: Rows) -> Rows:
    columns, labels = side_by_side(first, second)
    weights = None if first.weights is None else np.r_[first.weights, second.weights]
    return Rows(first.model, columns, labels, len(first) + len(second), weights=weights)
