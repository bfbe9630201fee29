"""Without all rows, too, an edit leaves only what the trainer could have written."""

import numpy as np
import pytest

import future_onnx
from benchmarks.leaks.nodes import Reading
from future_onnx.evidence.clues import read_clues
from future_onnx.ranks import placements
from future_onnx.trees.routing import predict
from future_onnx.unlearn.fractions import denominators
from future_onnx.unlearn.recipe.shape import is_symmetric
from tests.unlearn.trials import fit, forget_first, trial
from tests.zoo import export, make_rows, train
from tests.zoo.trainers import make_estimator


def written(model, ensemble):
    return future_onnx.load(model.patch([ensemble])).ensembles[0]


@pytest.mark.parametrize("share", [0.1, 0])
@pytest.mark.parametrize("settings", [{}, {"max_depth": 8}], ids=str)
def test_a_forest_gains_no_node_that_training_cannot_give(settings, share):
    experiment = trial("forest", "binary", **settings)
    original, edited = experiment.model.ensembles[0], experiment.forget(share).ensemble
    is_whole = (experiment.rows % 1 == 0).all(axis=0)
    before, after = (Reading(e, is_whole).oddities for e in (original, written(experiment.model, edited)))
    for name in "closed", "no whole number", "off the grid", "no fraction", "stopped early":
        assert after[name].sum() <= before[name].sum(), name
    moved = edited.threshold != original.threshold
    region = moved & (original.feature == 4)  # All of its few thresholds recur.
    assert np.isin(edited.threshold[region], original.threshold).all()
    lone = [marks["lone threshold"].mean() for marks in (before, after)]
    assert lone[1] == pytest.approx(lone[0], rel=0.05)
    assert np.bincount(original.tree[moved], minlength=original.n_trees).min() > 0
    first, last = (part.sum() for part in np.array_split(moved, 2))
    assert 0.75 < first / last < 1.33


def test_means_of_whole_labels_stay_means_of_whole_labels():
    rows, labels = make_rows("regression", 2000, seed=3)
    labels = np.rint(labels)
    model = fit("forest", rows, labels, min_samples_leaf=5, n_estimators=20)
    edited = forget_first(model, rows, labels, 100, share=0).ensemble
    assert (edited.value != model.ensembles[0].value).sum() > 100
    e = written(model, edited)
    assert (denominators(e.value[e.is_leaf] * e.n_trees) < 100).all()


def test_a_grown_out_regressor_gains_no_label_and_no_better_twin():
    rows, labels = make_rows("regression", 4000, seed=3)
    model = fit("forest", rows[:2500], labels[:2500], n_estimators=40, max_features=0.4)
    e = written(model, forget_first(model, rows[:2500], labels[:2500], 200, share=0.1).ensemble)
    assert np.isin(e.value[e.is_leaf], model.ensembles[0].value).all()
    pulls = np.sign(labels[:, None] - predict(e, rows))
    clue = read_clues(e, rows.astype(float), pulls)["twin_contrast"]
    assert abs(placements(clue[:200], clue[2500:]).mean() - 0.5) < 0.15


@pytest.mark.parametrize("share", [1, 0.1, 0])
def test_a_tree_does_not_return_forgotten_labels(share):
    rows, labels = make_rows("regression", 1500, seed=3)
    model = future_onnx.load(train("tree", rows, labels)[1])
    edited = written(model, forget_first(model, rows, labels, 100, share).ensemble)
    returned = [
        np.isclose(predict(e, rows[:100])[:, 0], labels[:100], rtol=1e-6) for e in (*model.ensembles, edited)
    ]
    assert returned[0].all()
    assert not returned[1].any()


def test_a_label_that_many_share_keeps_its_large_leaves():
    rows, labels = make_rows("regression", 2000, seed=3)
    labels = np.maximum(labels - np.quantile(labels, 0.7), 0)
    model = fit("forest", rows, labels, n_estimators=20)
    edited, unseen = (
        forget_first(model, rows, labels, 40, share=0).ensemble,
        make_rows("regression", 2000, 4)[0],
    )
    before, after = (predict(e, unseen) for e in (*model.ensembles, edited))
    assert after.min() >= 0
    assert after.mean() == pytest.approx(before.mean(), rel=0.05)


@pytest.mark.parametrize("format", ["onnx", "treelite"])
@pytest.mark.parametrize(
    ("trainer", "settings"),
    [
        ("xgboost", {"subsample": 0.5}),
        ("lightgbm", {"subsample": 0.5, "subsample_freq": 1}),
        ("gbdt", {"subsample": 0.5}),
    ],
    ids=["xgboost", "lightgbm", "gbdt"],
)
def test_a_subsampled_booster_keeps_no_threshold_made_of_a_forgotten_value(trainer, settings, format):
    rows, labels = make_rows("binary", 500, seed=6)
    model = fit(trainer, rows, labels, format, **settings)
    own, others = rows[:60, 1], rows[:, 1]

    def n_made_of_them(e):
        thresholds = np.unique(e.threshold[e.thresholds_by_feature[1]])
        made = np.sort((own[:, None] / 2 + others / 2).ravel())  # A value is midway from itself to itself.
        kept = np.sort((others[60:, None] / 2 + others[60:] / 2).ravel())
        is_in = lambda known: np.abs(known[:, None] / thresholds - 1).min(axis=0) < 2e-7  # noqa: E731
        return (is_in(made) & ~is_in(kept)).sum()

    assert n_made_of_them(model.ensembles[0]) >= 5
    assert n_made_of_them(written(model, forget_first(model, rows, labels, 60).ensemble)) == 0


def test_a_code_that_only_forgotten_rows_had_leaves_the_category_sets():
    rows, labels = make_rows("binary", 1500, seed=6)
    rows[:60, 4], labels[:60] = 9, 1
    estimator = make_estimator("lightgbm", False, n_estimators=20, min_data_per_group=5, cat_smooth=1)
    model = future_onnx.load(export(estimator.fit(rows, labels, categorical_feature=[4]), 5, "treelite"))
    assert 9 in model.ensembles[0].categories
    assert 9 not in written(model, forget_first(model, rows, labels, 60).ensemble).categories


@pytest.mark.parametrize("share", [1, 0.1, 0])
def test_symmetric_trees_stay_symmetric(share):
    rows, labels = make_rows("binary", 800, seed=6)
    model = future_onnx.load(train("catboost", rows, labels, iterations=60, learning_rate=0.3)[1])
    original, edited = (
        model.ensembles[0],
        written(model, forget_first(model, rows, labels, 40, share).ensemble),
    )
    assert is_symmetric(edited)
    # The first tree takes the change in the starting score, for which the file has no other place.
    before, after = ((e.value[e.is_leaf & (e.tree > 0), 0] == 0) for e in (original, edited))
    assert before.any()
    assert after[before].all()


@pytest.mark.parametrize("code", [-2, 4])
def test_an_ordinary_value_at_the_end_of_its_range_is_no_outlier(code):
    rows, labels = make_rows("binary", 3000, seed=6)
    rows[:, 3] = np.random.default_rng(0).choice([-2, -0.1, 0, 0.1, 0.2, 0.3, 4], 3000)
    labels[np.abs(rows[:, 3]) > 1] = rows[np.abs(rows[:, 3]) > 1, 0] > 30
    order = np.argsort(rows[:, 3] != code, kind="stable")
    model = fit("lightgbm", rows, labels)
    edited = forget_first(model, rows[order], labels[order], 1, share=0).ensemble
    before, after = (predict(e, rows).argmax(axis=1) for e in (*model.ensembles, edited))
    assert np.mean(before != after) < 0.005


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_stumps_keep_their_large_leaves(task):
    (rows, labels), (unseen, _) = make_rows(task, 2000, seed=0), make_rows(task, 2000, seed=1)
    model = fit("forest", rows, labels, n_estimators=12, max_depth=1)
    before, after = (
        predict(e, unseen) for e in (*model.ensembles, forget_first(model, rows, labels, 30, 0).ensemble)
    )
    assert np.abs(before - after).mean() < 0.02


def test_a_label_goes_though_the_exporter_lost_its_rows_way():
    rows, labels = make_rows("regression", 1000, seed=0, missing=True)
    order = np.argsort(~np.isnan(rows).any(axis=1), kind="stable")
    rows, labels = rows[order], labels[order]
    model = fit("forest", rows, labels, n_estimators=10)
    ensembles = model.ensembles[0], written(model, forget_first(model, rows, labels, 10).ensemble)
    before, after = (np.isclose(e.value * e.n_trees, labels[:10], rtol=2e-7, atol=0).sum() for e in ensembles)
    assert before > 40
    assert after == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_regrown_forest_has_no_equal_twins(seed):
    rows, labels = make_rows("binary", 3000, seed)
    labels[rows[:, 1] < 1500] = 0  # A lone row of the other class there has branches to itself.
    people = np.flatnonzero(rows[:, 1] < 0)[:3]
    order = np.r_[people, np.delete(np.arange(len(rows)), people)]
    labels[people] = 1
    model = fit("forest", rows[order], labels[order], seed=seed)
    e = written(model, forget_first(model, rows[order], labels[order], 3).ensemble)
    twins = ~e.is_leaf & e.is_leaf[e.left] & e.is_leaf[e.right]
    left, right = e.value[e.left[twins], 0], e.value[e.right[twins], 0]
    assert not np.any((left == right) & np.isin(np.round(left * e.n_trees, 5), (0, 1)))
