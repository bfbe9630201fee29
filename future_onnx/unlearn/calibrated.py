"""The default method: picks the edit that the model and the rows at hand allow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np

from future_onnx.kernels import in_background, n_threads
from future_onnx.trees.ensemble import Ensemble, Link
from future_onnx.unlearn import constants
from future_onnx.unlearn.edits import pruning, traces
from future_onnx.unlearn.edits.draws import take_out
from future_onnx.unlearn.edits.leaves import fit_leaves, would_show
from future_onnx.unlearn.harm import check_harm
from future_onnx.unlearn.influence.estimate import BoosterEstimate, Estimate
from future_onnx.unlearn.influence.reading import estimate_influence
from future_onnx.unlearn.influence.target import Target
from future_onnx.unlearn.options import Given, Options, Outcome, Technique
from future_onnx.unlearn.recipe.shape import Family, is_cart
from future_onnx.unlearn.regrow.booster.method import regrow_booster
from future_onnx.unlearn.regrow.forest.method import regrow_forest

OnProgress = Callable[[float], None]

_LONG_BOOSTER = 1000  # trees, which have most likely learnt rows by heart, so that thresholds will move


def calibrate(
    e: Ensemble, family: Family, given: Given, options: Options, on_progress: OnProgress
) -> Outcome:
    may_regrow = given.may_regrow and options.edit == "all"
    is_cart_forest = family is Family.FOREST and _can_regrow(e)
    if may_regrow and is_cart_forest and (outcome := regrow_forest(e, given, options, on_progress)):
        return outcome
    random = np.random.default_rng(options.seed)
    with _loading_torch(is_needed=family is Family.FOREST or e.n_trees >= _LONG_BOOSTER):
        estimate = estimate_influence(e, family, given, options, random)
    on_progress(0.5)
    if isinstance(estimate, BoosterEstimate):
        outcome = regrow_booster(estimate) if may_regrow else None
        technique: Technique = "leaves" if options.edit == "all" else "thresholds"
        outcome = outcome or estimate.outcome(_edit_booster(estimate, options, random), technique)
        return replace(outcome, ensemble=replace(outcome.ensemble, link=e.link))
    return estimate.outcome(_edit_forest(estimate, options, random), "thresholds")


def _edit_forest(estimate: Estimate, options: Options, random: np.random.Generator) -> Ensemble:
    from future_onnx.unlearn.edits.thresholds import fit_thresholds  # loads torch

    counts = estimate.counts
    wanted = counts.forget.scores - estimate.influence
    start = traces.remove(counts, counts.ensemble, estimate.complete)
    start = pruning.drop_own_leaves(
        counts, start if estimate.complete else traces.drop_crowded(counts, start)
    )
    is_pure = start.link is Link.PROBABILITY and pruning.is_mixed(start).sum() < start.is_leaf.sum() / 10
    weight = constants.PURE_WEIGHT if is_pure else constants.MIXED_WEIGHT
    edited = fit_thresholds(estimate, start, wanted, options, random, row_weight=weight, is_last=False)
    edited = take_out(counts, edited, wanted, estimate.count, random, keeps_leaves=options.edit != "all")
    check_harm(estimate, start, edited)
    return pruning.merge_twins(edited)


def _edit_booster(estimate: BoosterEstimate, options: Options, random: np.random.Generator) -> Ensemble:
    counts, keeps_leaves = estimate.counts, options.edit != "all"
    start = traces.remove(counts, estimate.refitted, estimate.complete)
    target = Target.of(estimate, start)
    wanted = target.scores + target.shift
    if keeps_leaves:
        start = replace(start, value=counts.ensemble.value, base=counts.ensemble.base)
    edited = start
    if keeps_leaves or would_show(start, target, complete=estimate.complete):
        from future_onnx.unlearn.edits.thresholds import fit_thresholds

        weight = constants.THRESHOLD_WEIGHT if estimate.complete else constants.LEAF_WEIGHT
        edited = fit_thresholds(
            estimate, start, wanted, options, random, row_weight=weight, is_last=keeps_leaves
        )
        edited = traces.drop_emptied(counts, edited) if estimate.complete else edited
        target = target.after(estimate, start, edited)
    if not keeps_leaves:
        edited = fit_leaves(estimate, edited, target, random)
    check_harm(estimate, start, edited)
    return edited


@contextmanager
def _loading_torch(*, is_needed: bool) -> Iterator[None]:
    """It takes a second, for which the estimate leaves a core idle."""
    wait = in_background(partial(import_module, "torch")) if is_needed and n_threads() > 1 else lambda: None
    try:
        yield
    finally:
        wait()


def _can_regrow(e: Ensemble) -> bool:
    # An opset 5 leaf feeds one target, where a regrown one would feed them all.
    feeds_all = e.link.classifies or e.value.shape[1] == 1 or e.value.all(axis=1).any()
    return bool(feeds_all and is_cart(e) and not e.reweighted)
