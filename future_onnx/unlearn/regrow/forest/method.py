"""Regrowing a forest, start to finish."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from future_onnx.kernels import in_parallel
from future_onnx.trees.ensemble import Ensemble
from future_onnx.trees.restructure import graft
from future_onnx.unlearn.edits.pruning import merge_twins
from future_onnx.unlearn.influence.forest.sampling import check_drawn
from future_onnx.unlearn.options import Given, Knowledge, Options, Outcome
from future_onnx.unlearn.regrow.forest.growing import Branches, Growth, as_ensemble, features_of, grow_at
from future_onnx.unlearn.regrow.forest.reading import as_stated, read_recipe
from future_onnx.unlearn.regrow.forest.sites import find_sites
from future_onnx.unlearn.regrow.forest.survey import Survey
from future_onnx.unlearn.regrow.forest.table import Table, make_table
from future_onnx.unlearn.regrow.forest.weights import balanced_weight, own_weight
from future_onnx.unlearn.rows.coverage import Coverage, check_trained_rows
from future_onnx.unlearn.rows.group import group_of

_WORK = 0.2  # the share of a retrain's work that is spent on regrowing from as high up as it allows
_CHECKED_ROWS = 500
_LEAST_LEAVES = 64  # a branch with the rows of so many average leaves is regrown whatever that costs


def regrow_forest(
    e: Ensemble, given: Given, options: Options, on_progress: Callable[[float], None]
) -> Outcome | None:
    """Return the regrown forest, or None if these rows cannot grow branches like the stored ones."""
    forget, retain = given.forget, given.retain
    if not retain or retain.labels is None:
        return None
    table = make_table(e, forget, retain.everyone())
    survey = Survey.of(e, table)
    coverage = Coverage.of(survey.trees, survey.count)
    complete = coverage.is_complete(
        stated=options.complete, follows_edits=retain.follows_edits, reproduces_model=False
    )
    if not (complete or coverage.is_most):
        return None
    random, has_most = np.random.default_rng(options.seed), complete or coverage.would_show
    if not (recipe := read_recipe(e, survey, random, has_most=has_most)):
        return None
    recipe = as_stated(recipe, options, balanced_weight(survey, len(recipe.class_weight)))
    if options.trained_rows:
        check_trained_rows(options.trained_rows, coverage.n_given, coverage.n_given if complete else None)
    if not options.allow_misfit:
        check_drawn(e, group_of(e, forget.take(np.arange(min(len(forget), _CHECKED_ROWS)))), recipe.sampling)
    knowledge: Knowledge = "all" if complete else "sample"
    on_progress(0.3)
    largest = max(survey.size_within(_WORK), int(_LEAST_LEAVES * survey.rows_per_leaf))
    # A new branch may be one pure leaf beside its like, and the split between them would mark the path.
    edited = merge_twins(_regrow_trees(e, table, recipe, largest, options.seed))
    return Outcome(
        edited,
        knowledge,
        retain.features,
        "regrow",
        min(largest, coverage.n_given),
        recipe.described(coverage.n_given),
    )


def _regrow_trees(e: Ensemble, table: Table, recipe: Growth, largest: int, seed: int) -> Ensemble:
    middles, grown = np.full(e.n_nodes, np.nan), dict[int, Branches]()

    def work(start: int, stop: int) -> None:
        for tree in range(start, stop):
            sites = find_sites(e, tree, table, recipe, largest, middles)
            # A file that repeats each tree for each class must have its copies grow alike.
            number = int(np.count_nonzero(e.first_output[:tree] == e.first_output[tree]))
            random = np.random.default_rng([seed, number, len(table.classes)])
            own = replace(recipe, class_weight=own_weight(e, tree, recipe.class_weight))
            grown[tree] = grow_at(sites, table, own, features_of(e, tree), random)

    in_parallel(work, e.n_trees)
    branches = [grown[tree] for tree in range(e.n_trees)]
    if not recipe.rules.random_cuts:  # A random cut owes nothing to the rows next to it.
        kept = np.flatnonzero(~np.isnan(middles))
        e = e.with_cuts(kept, middles[kept])
    return graft(e, np.concatenate([b.sites.nodes for b in branches]), as_ensemble(e, branches))
