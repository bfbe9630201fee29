"""Regrowing: the recipe is read from the file, and the new branches are what scikit-learn would grow."""

from dataclasses import replace

import numpy as np
import pytest

import future_onnx
from future_onnx.errors import BadData, BadUsage
from future_onnx.trees.restructure import origins
from future_onnx.trees.routing import predict, route
from future_onnx.trees.sweeps import count
from future_onnx.unlearn.regrow.forest.reading import read_recipe
from future_onnx.unlearn.regrow.forest.survey import Survey
from future_onnx.unlearn.regrow.forest.table import make_table
from tests.unlearn.trials import examples, fit, forget_first, trial
from tests.zoo import make_rows, specimen, train


def wide_rows(task, n_rows, seed):
    rows, labels = make_rows(task, n_rows, seed)
    return np.column_stack([rows, make_rows(task, n_rows, seed + 100)[0]]), labels


def recipe_of(trainer, task, **settings):
    rows, labels = wide_rows(task, 4000, seed=1)
    e = fit(trainer, rows, labels, n_estimators=15, **settings).ensembles[0]
    table = make_table(e, examples(rows[:5], labels[:5]), examples(rows[5:], labels[5:]))
    return read_recipe(e, Survey.of(e, table), np.random.default_rng(0), has_most=False)


@pytest.mark.parametrize(
    ("trainer", "task", "settings", "rules"),
    [
        ("forest", "binary", {}, {"min_leaf": 1, "n_tried": 3, "random_cuts": False, "entropy": False}),
        ("forest", "binary", {"max_depth": 7}, {"max_depth": 7, "min_leaf": 1, "min_gain": 0}),
        ("forest", "binary", {"min_samples_leaf": 5, "max_features": 0.5}, {"min_leaf": 5, "n_tried": 5}),
        ("forest", "multiclass", {"criterion": "entropy"}, {"entropy": True}),
        ("forest", "regression", {"min_samples_leaf": 2}, {"min_leaf": 2, "n_tried": 10}),
        ("extra", "binary", {"min_samples_leaf": 3}, {"min_leaf": 3, "random_cuts": True}),
    ],
)
def test_the_split_search_and_stopping_rule_are_read(trainer, task, settings, rules):
    recipe = recipe_of(trainer, task, **settings)
    assert {name: getattr(recipe.rules, name) for name in rules} == rules
    assert (recipe.draws is None) == (trainer == "extra")


def test_a_limit_on_the_size_of_a_split_is_read():
    assert recipe_of("forest", "binary", min_samples_split=20).rules.min_split == pytest.approx(20, rel=0.15)


@pytest.mark.parametrize("share", [0.3, 1.0])
def test_the_bootstraps_share_is_read(share):
    assert recipe_of("forest", "binary", max_samples=share).draws == pytest.approx([share] * 2, rel=0.2)


@pytest.mark.parametrize(("bootstrap", "error"), [(False, 1e-6), (True, 0.2)])
def test_class_weights_are_read(bootstrap, error):
    recipe = recipe_of("forest", "binary", max_depth=8, class_weight={0: 1, 1: 2.7}, bootstrap=bootstrap)
    assert recipe.mean_weight[1] / recipe.mean_weight[0] == pytest.approx(2.7, rel=error)


@pytest.mark.parametrize("format", ["onnx", "treelite"])
@pytest.mark.parametrize("missing", [False, True])
def test_a_tree_with_no_chance_in_it_becomes_the_retrained_tree(format, missing):
    if missing and format == "onnx":
        pytest.skip("the exporter drops where missing values go")
    rows, labels = make_rows("regression", 900, seed=4, missing=missing)
    settings = {"n_estimators": 1, "bootstrap": False, "max_depth": 4}
    edited = forget_first(fit("forest", rows, labels, format, **settings), rows, labels, 90).ensemble
    retrained = fit("forest", rows[90:], labels[90:], format, **settings).ensembles[0]
    for name in "feature", "threshold", "left", "right", "missing_left":
        assert np.array_equal(getattr(edited, name), getattr(retrained, name))
    np.testing.assert_allclose(edited.value, retrained.value, rtol=1e-6)


@pytest.mark.parametrize("n_forget", [1, 300])
@pytest.mark.parametrize("case", [("forest", "binary"), ("extra", "regression")], ids="-".join)
def test_no_old_node_below_the_reported_size_held_a_forget_row(case, n_forget):
    experiment = trial(*case)
    rows, e = experiment.rows, experiment.model.ensembles[0]
    outcome = forget_first(experiment.model, rows, experiment.labels, n_forget)
    held = np.flatnonzero(count(e, route(e, rows[:n_forget])))
    kept = np.intersect1d(held, origins(outcome.ensemble))
    assert outcome.technique == "regrow"
    assert 0 < outcome.regrown_below < count(e, route(e, rows))[kept].min()
    assert not e.is_leaf[kept].any()


def test_a_small_request_is_regrown_from_higher_up():
    experiment = trial("forest", "regression")
    one, many = (forget_first(experiment.model, experiment.rows, experiment.labels, n) for n in (1, 300))
    assert one.regrown_below > 4 * many.regrown_below


@pytest.mark.parametrize(("share", "technique"), [(0.9, "regrow"), (0.3, "thresholds")])
@pytest.mark.parametrize("settings", [{}, {"min_samples_leaf": 30}], ids=str)
def test_most_rows_are_enough_and_few_are_not(settings, share, technique):
    assert trial("forest", "binary", **settings).forget(share).technique == technique


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize("settings", [{"min_samples_leaf": 100}, {"max_depth": 2}], ids=str)
def test_a_sample_that_fills_every_leaf_is_still_a_sample(settings, task):
    rows, labels = make_rows(task, 8000, seed=2)
    model = fit("forest", rows, labels, n_estimators=15, **settings)
    techniques = [forget_first(model, rows, labels, 5, share).technique for share in (0.03, 0.15, 1)]
    assert techniques == ["thresholds", "thresholds", "regrow"]


@pytest.mark.parametrize("rare", [0.1, 0.03])
def test_a_balanced_forest_keeps_finding_a_rare_class(rare):
    (rows, amounts), (unseen, truth) = make_rows("regression", 2000, 0), make_rows("regression", 8000, 1)
    labels, is_rare = ((x > np.quantile(amounts, 1 - rare)) for x in (amounts, truth))
    model = fit("forest", rows, 1 * labels, n_estimators=30, class_weight="balanced")
    outcome = forget_first(model, rows, 1 * labels, 30)
    before, after = (predict(e, unseen[is_rare])[:, 1].mean() for e in (*model.ensembles, outcome.ensemble))
    assert outcome.technique == "regrow"
    assert after == pytest.approx(before, abs=0.04)
    assert (outcome.ensemble.depth >= 0).sum() == pytest.approx(model.ensembles[0].n_nodes, rel=0.1)


@pytest.mark.parametrize("share", [1, 0])
def test_a_wild_label_does_not_make_a_forest_a_booster(share):
    rows, labels = make_rows("regression", 1500, seed=3)
    labels[0] *= 1000
    model = fit("forest", rows, labels, seed=3, n_estimators=30)
    e = forget_first(model, rows, labels, 1, share).ensemble
    assert np.abs(e.value[e.depth >= 0]).max() * e.n_trees <= labels[1:].max() * 1.0001


def test_labels_with_a_long_tail_are_regrown():
    rows, labels = make_rows("regression", 2000, seed=0)
    labels = np.exp(1.5 * (labels - labels.mean()) / labels.std())
    assert forget_first(fit("forest", rows, labels, n_estimators=15), rows, labels, 30).technique == "regrow"


def test_a_lightgbm_forest_is_not_regrown_as_scikit_learns():
    model = specimen("lightgbm_forest-regression.tl")
    assert future_onnx.forget(model.data, model.table()[:40], model.table()[40:]).technique == "leaves"


@pytest.mark.parametrize("trainer", ["extra", "xgboost"])
def test_the_table_may_be_complete_after_requests_that_lacked_it(trainer):
    rows, labels = make_rows("binary", 2000, seed=0)
    data = train(trainer, rows, labels, n_estimators=15)[1]
    for start, stop, complete in (0, 0, False), (60, 2000, False), (120, 380, False), (180, 2000, True):
        request, others = slice(start, start + 60), slice(start + 60, stop)
        retain = (rows[others], labels[others]) if stop else None
        result = future_onnx.forget(data, (rows[request], labels[request]), retain, complete=complete)
        data = result.data
    assert result.knowledge == "all"


def test_a_person_with_many_like_rows_goes():
    rows, labels = make_rows("binary", 2300, seed=9)
    rows[:300], labels[:300] = np.repeat(rows[:60], 5, axis=0), np.repeat(labels[:60], 5)
    rows[:300, 1] += np.tile(np.arange(5), 60)
    model = fit("forest", rows, labels)
    ensembles = (
        model.ensembles[0],
        forget_first(model, rows, labels, 300).ensemble,
        fit("forest", rows[300:], labels[300:], seed=1).ensembles[0],
    )
    before, after, retrained = (
        predict(e, rows[:300])[np.arange(300), labels[:300]].mean() for e in ensembles
    )
    assert abs(after - retrained) < 0.15 * (before - retrained)


def test_a_table_too_long_to_keep_is_still_regrown_from_all_of_it():
    rows, labels = make_rows("binary", 1500, seed=3)
    data, request = train("forest", rows, labels, n_estimators=8)[1], (rows[:20], labels[:20])
    whole, cut = (
        future_onnx.forget(data, request, (rows[20:], labels[20:]), max_rows=n) for n in (2000, 200)
    )
    assert (cut.technique, cut.knowledge) == ("regrow", "all")
    assert np.array_equal(cut.model.ensembles[0].threshold, whole.model.ensembles[0].threshold)


def test_a_tree_that_saw_some_columns_splits_on_no_others():
    model = specimen("bagging_subspace-binary.onnx")
    (e,) = future_onnx.load(model.data).ensembles
    edited = forget_first(future_onnx.load(model.data), model.X, model.y, 40).ensemble
    new = (edited.origin < 0) & ~edited.is_leaf
    assert new.sum() > 50
    assert e.subspace[edited.tree[new], edited.feature[new]].all()


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_trees_fitted_to_reweighted_rows_are_not_regrown(task):
    model = specimen(f"adaboost-{task}.onnx")
    assert future_onnx.forget(model.data, model.table()[:40], model.table()[40:]).technique == "thresholds"


def test_copies_of_a_tree_for_each_class_grow_alike():
    rows, labels = make_rows("multiclass", 600, seed=2)
    e = fit("forest", rows, labels, n_estimators=1).ensembles[0]
    n, tiled = e.n_nodes, lambda array: np.tile(array, 3)
    shift = np.repeat(np.arange(3, dtype=np.int32) * n, n) * ~tiled(e.is_leaf)
    copies = replace(
        e, offsets=np.arange(4, dtype=np.int32) * n, roots=np.arange(3, dtype=np.int32) * n,
        first_output=np.arange(3, dtype=np.int32), split=tiled(e.split), feature=tiled(e.feature),
        threshold=tiled(e.threshold), left=tiled(e.left) + shift, right=tiled(e.right) + shift,
        missing_left=tiled(e.missing_left), category_offsets=np.zeros(3 * n + 1, np.int32),
        value=e.value.T.reshape(-1, 1).copy(),
    )  # fmt: skip
    outcome = forget_first(type("Model", (), {"ensembles": [copies]}), rows, labels, 60)
    assert outcome.technique == "regrow"
    np.testing.assert_allclose(predict(outcome.ensemble, make_rows("multiclass", 500, 3)[0]).sum(axis=1), 1)


@pytest.mark.parametrize("trainer", ["forest", "xgboost"])
def test_a_claim_that_the_table_is_complete_is_checked(trainer):
    experiment = trial(trainer, "binary")
    assert experiment.forget(complete=True).knowledge == "all"
    with pytest.raises(BadData, match="plainly trained on others"):
        experiment.forget(0.05, complete=True)
    with pytest.raises(BadUsage, match="--retain or --data"):
        experiment.forget(0, complete=True)
