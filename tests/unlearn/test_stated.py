"""A stated fact replaces its guess, and one that the rows contradict stops the run."""

from dataclasses import replace

import numpy as np
import pytest

import future_onnx
from future_onnx.errors import BadData, BadUsage
from future_onnx.trees.routing import predict
from future_onnx.unlearn.methods import unlearn
from future_onnx.unlearn.options import Options
from tests.unlearn.trials import examples, forget_first, trial
from tests.zoo import export, make_rows
from tests.zoo.trainers import make_estimator


@pytest.mark.parametrize(
    ("trainer", "fact", "flag"),
    [
        ("xgboost", {"trained_rows": 1000}, "--trained-rows"),
        ("xgboost", {"trained_rows": 30_000}, "--trained-rows"),
        ("xgboost", {"shrinkage": 0.1}, "--shrinkage"),
        ("xgboost", {"row_sampling": 0.5}, "--row-sampling"),
        ("xgboost", {"class_weights": (1, 10)}, "--class-weights"),
        ("xgboost", {"objective": "poisson"}, "--objective"),
        ("forest", {"trained_rows": 30_000}, "--trained-rows"),
        ("forest", {"row_sampling": 0.2}, "--row-sampling"),
        ("forest", {"class_weights": (1, 10)}, "--class-weights"),
    ],
    ids=str,
)
def test_the_rows_contradict_a_wrong_fact(trainer, fact, flag):
    with pytest.raises(BadData, match=flag):
        trial(trainer, "binary").forget(**fact)


@pytest.mark.parametrize(
    ("case", "fact"),
    [
        (("forest", "binary"), {"shrinkage": 0.1}),
        (("xgboost", "binary"), {"class_weights": (1, 2, 3)}),
        (("lightgbm", "regression"), {"class_weights": "balanced"}),
    ],
    ids=str,
)
def test_a_fact_about_another_kind_of_model_is_refused(case, fact):
    with pytest.raises(BadUsage):
        trial(*case).forget(**fact)


@pytest.mark.parametrize("share", [1, 0])
def test_true_facts_are_taken_and_marked(share):
    facts = {"objective": "logistic", "trained_rows": 3000, "shrinkage": 0.3, "row_sampling": 1.0}
    recipe = trial("xgboost", "binary").forget(share, **facts).recipe
    assert {name: getattr(recipe, name) for name in recipe.stated} == facts


def test_a_stated_bootstrap_share_sizes_one_persons_edit():
    experiment = trial("forest", "binary", max_samples=0.2)
    original, rows, labels = experiment.model.ensembles[0], experiment.rows, experiment.labels

    def moved(**facts):
        people = range(0, 60, 6)
        requests = ((experiment.model, np.roll(rows, -i, 0), np.roll(labels, -i), 1, 0) for i in people)
        edits = (forget_first(*request, **facts).ensemble for request in requests)
        return sum(
            abs(predict(e, rows[[i]]) - predict(original, rows[[i]]))[0, 1]
            for e, i in zip(edits, people, strict=True)
        )

    assert 0 < moved(row_sampling=0.2) < moved() / 2


def test_row_weights_let_the_rows_reproduce_a_booster():
    rows, labels = make_rows("regression", 1500, seed=4)
    weights = np.random.default_rng(4).choice([0.2, 5.0], len(rows))
    fitted = make_estimator("lightgbm", True, n_estimators=40).fit(rows, labels, sample_weight=weights)
    (e,) = future_onnx.load(export(fitted, 5)).ensembles
    parts = [(examples(rows[part], labels[part]), weights[part]) for part in (slice(100), slice(100, None))]
    plain = unlearn(e, *(group for group, _ in parts), Options())
    groups = [replace(group, weights=own) for group, own in parts]
    weighted = unlearn(e, *groups, Options(), may_regrow=False)
    assert (plain.knowledge, weighted.knowledge, weighted.recipe.shrinkage) == ("sample", "all", 0.1)
    moved = np.abs(predict(weighted.ensemble, rows[:100]) - predict(e, rows[:100]))[:, 0]
    assert moved[weights[:100] > 1].mean() > 2 * moved[weights[:100] < 1].mean()


@pytest.mark.parametrize("bootstrap", [True, False])
def test_rows_of_no_weight_stay_out_of_regrown_branches(bootstrap):
    rows, labels = make_rows("regression", 1500, seed=4)
    weights = 1.0 * (np.arange(len(rows)) % 10 > 0)
    labels = np.where(weights > 0, labels, 1000.0)
    estimator = make_estimator("forest", True, n_estimators=10, bootstrap=bootstrap, min_samples_leaf=2)
    (e,) = future_onnx.load(export(estimator.fit(rows, labels, sample_weight=weights), 5)).ensembles
    groups = (replace(examples(rows[p], labels[p]), weights=weights[p]) for p in (slice(50), slice(50, None)))
    outcome = unlearn(e, *groups, Options())
    assert outcome.technique == "regrow"
    assert outcome.ensemble.value.max() * e.n_trees < 20
