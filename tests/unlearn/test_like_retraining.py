"""The default method against true retrains. With 300 forget rows, `left` is good to about 0.1."""

import numpy as np
import pytest

import future_onnx
from future_onnx.trees.routing import predict
from future_onnx.unlearn import constants
from future_onnx.unlearn.influence.booster.replay import Booster
from future_onnx.unlearn.influence.booster.training import Training
from future_onnx.unlearn.losses import LOSSES
from future_onnx.unlearn.methods import unlearn
from future_onnx.unlearn.options import Given, Options
from future_onnx.unlearn.rows import counts
from future_onnx.unlearn.rows.anchors import cross_rows
from tests.unlearn.trials import MOST_LEFT, Trial, examples, fit, forget_first, trial
from tests.zoo import export, make_rows
from tests.zoo.trainers import make_estimator

ROUGH = {1: 0.25, 0.1: 0.35, 0: 0.45}  # Some models are left more on this smooth table than on real ones.
CASES = [
    ("forest", "binary"),
    ("forest", "multiclass"),
    ("forest", "regression"),
    ("extra", "binary"),
    ("xgboost", "binary"),
    ("xgboost", "multiclass"),
    ("lightgbm", "regression"),
]


@pytest.mark.parametrize("share", MOST_LEFT)
@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_memorisation_goes_and_unseen_rows_do_not_suffer(case, share):
    trial(*case).check(share, known_miss=ROUGH[share] * (case[0] in ("xgboost", "lightgbm") and share < 1))


@pytest.mark.parametrize("case", CASES[-3:], ids="-".join)
def test_a_booster_that_keeps_its_trees_forgets_too(case):
    trial(*case).check(1, may_regrow=False)


@pytest.mark.parametrize(("share", "knowledge"), [(1, "all"), (0.1, "sample"), (0, "none")])
@pytest.mark.parametrize("trainer", ["forest", "xgboost"])
def test_how_much_was_given_is_recognised(trainer, share, knowledge):
    assert trial(trainer, "binary").forget(share).knowledge == knowledge


@pytest.mark.parametrize("trainer", ["forest", "xgboost"])
def test_forty_percent(trainer):
    trial(trainer, "binary", 0.4).check(1)


@pytest.mark.parametrize("share", [0.1, 0])
def test_a_small_bootstrap_is_read_from_the_votes(share):
    experiment = trial("forest", "binary", max_samples=0.3)
    assert experiment.forget(share).recipe.row_sampling == pytest.approx(0.3, abs=0.1)
    experiment.check(share)


def test_a_holdout_corrects_a_formula_that_is_far_out(monkeypatch):
    experiment = trial("extra", "binary", min_samples_leaf=3)
    monkeypatch.setattr(constants, "RANDOM_CUT_GAIN", 0.4)
    monkeypatch.setattr(constants, "RANDOM_CUT_SEARCH", 0.1)
    forget, holdout = examples(experiment.rows[:300], experiment.labels[:300]), make_rows("binary", 2000, 13)
    blind, measured = (
        unlearn(experiment.model.ensembles[0], forget, None, Options(), unseen=unseen)
        for unseen in (None, examples(*holdout))
    )
    assert (blind.used_unseen, measured.used_unseen) == (False, True)
    assert abs(experiment.left(measured.ensemble)) < MOST_LEFT[0] < experiment.left(blind.ensemble)


@pytest.mark.parametrize("share", [1, 0])
@pytest.mark.parametrize("trainer", ["forest", "xgboost"])
def test_people_with_many_rows(trainer, share):
    (rows, labels), people = make_rows("binary", 3000, seed=11), np.arange(300) % 60
    rows[:300], labels[:300] = (
        rows[people] + [0, 0.01, 0, 0, 0] * (np.arange(300)[:, None] // 60),
        labels[people],
    )
    retrains = [fit(trainer, rows[300:-n], labels[300:-n], seed=n).ensembles[0] for n in (3, 9)]
    experiment = Trial(fit(trainer, rows, labels), retrains, rows, labels, 300, make_rows("binary", 3000, 12))
    assert abs(experiment.left(experiment.forget(share).ensemble)) < MOST_LEFT[0]


@pytest.mark.parametrize(
    "settings",
    [
        {"trainer": "xgboost", "scale_pos_weight": 5},
        {"trainer": "lightgbm", "is_unbalance": True},
        {"trainer": "forest", "class_weight": "balanced", "max_depth": 9},
    ],
    ids=lambda settings: settings["trainer"],
)
@pytest.mark.parametrize("share", [1, 0])
def test_class_weights(settings, share):
    trial(task="binary", **settings).check(share)


@pytest.mark.parametrize("share", [1, 0.1, 0])
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_random_thresholds_memorise_less(task, share):
    trial("extra", task, min_samples_leaf=3).check(share, known_miss=ROUGH[0] * (share == 0))


@pytest.mark.parametrize(("share", "most_left"), [(1, 0.35), (0.2, 0.45)])
def test_sets_picked_from_many_categories_memorise_more(share, most_left):
    def make(seed):
        rows, labels = make_rows("binary", 3000, seed)
        return np.column_stack([rows, np.random.default_rng(seed).integers(150, size=(3000, 2))]), labels

    def fit_coded(rows, labels):
        estimator = make_estimator("lightgbm", False, n_estimators=60, min_data_per_group=5, cat_smooth=1)
        return future_onnx.load(
            export(estimator.fit(rows, labels, categorical_feature=[5, 6]), 7, "treelite")
        )

    rows, labels = make(11)
    retrains = [fit_coded(rows[300:-n], labels[300:-n]).ensembles[0] for n in (3, 9)]
    experiment = Trial(fit_coded(rows, labels), retrains, rows, labels, 300, make(12))
    assert abs(experiment.left(experiment.forget(share).ensemble)) < most_left


@pytest.mark.parametrize("share", MOST_LEFT)
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_booster_trained_long_past_its_signal(task, share):
    trial("xgboost", task, n_estimators=500).check(share, known_miss=ROUGH[share])


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_a_grown_forest_is_right_row_by_row_with_nothing_retained(task):
    experiment = trial("forest", task, 0.04)
    edited, original = experiment.forget(0).ensemble, experiment.model.ensembles[0]

    def distance(ensemble, rows):
        reference = np.mean([predict(retrain, rows) for retrain in experiment.retrains], axis=0)
        return np.abs(predict(ensemble, rows) - reference).mean()

    forgotten, usual = experiment.rows[: experiment.n_forget], distance(original, experiment.unseen[0])
    assert distance(edited, forgotten) < 1.5 * usual < distance(original, forgotten)


@pytest.mark.parametrize("trainer", ["xgboost", "lightgbm"])
def test_rows_too_many_to_replay_still_give_the_trainers_settings(trainer, monkeypatch):
    rows, labels = make_rows("binary", 8000, seed=11)
    model = fit(trainer, rows, labels, n_estimators=100, max_depth=3, learning_rate=0.2, reg_lambda=3)
    monkeypatch.setattr(counts, "_MAX_CELLS", 0)
    groups = examples(rows[:80], labels[:80]), examples(rows[80:], labels[80:])
    counted = counts.count_rows(model.ensembles[0], Given(*groups), Options(), np.random.default_rng(0))
    newton = Training.of(counted, Booster(counted, side_by_side=False), LOSSES["logistic"]).newton
    assert len(counted.anchors) < len(rows) / 3
    assert (newton.rate, newton.damping) == pytest.approx((0.2, 3), rel=0.01)
    assert forget_first(model, rows, labels, 80).knowledge == "all"


@pytest.mark.parametrize("share", [1, 0.1])
@pytest.mark.parametrize(("task", "depth"), [("binary", 8), ("regression", 8), ("multiclass", 6)])
def test_symmetric_trees(task, depth, share):
    experiment = trial("catboost", task, depth=depth)
    assert 1 / 2 < experiment.forget(share).recipe.trained_rows / len(experiment.rows) < 2
    # That count is rough, and these short boosters overshoot by as much as it falls short.
    experiment.check(share, trained_rows=len(experiment.rows), known_miss=ROUGH[1] * (task == "multiclass"))


def test_a_segment_is_not_taken_for_a_fair_sample_of_symmetric_trees():
    rows, labels = make_rows("binary", 6000, seed=11)
    order = np.argsort(-rows[:, 0], kind="stable")
    rows, labels = rows[order], labels[order]
    model = fit("catboost", rows, labels, iterations=300, learning_rate=0.1)
    recipe = forget_first(model, rows, labels, 200, share=0).recipe
    assert 1 / 5 < recipe.trained_rows / len(rows) < 5


def test_a_files_hessians_say_where_the_rows_not_given_lie():
    rows, labels = make_rows("binary", 3000, seed=11)
    (e,) = fit("xgboost", rows, labels, "treelite").ensembles
    counted = counts.count_rows(
        e, Given(examples(rows[:50], labels[:50])), Options(), np.random.default_rng(0)
    )
    training = Training.of(counted, Booster(counted, side_by_side=False), LOSSES["logistic"])
    mass = (training.unseen_curvature(len(rows)) + training.forget.curvature)[:, 0]
    assert np.std(np.log(mass / e.weight)[e.is_leaf]) < 0.2


def test_made_up_rows_stay_where_real_ones_live():
    random = np.random.default_rng(0)
    coast = random.uniform(size=(600, 1)) + random.normal(0, 0.01, (600, 2))
    (e,) = fit("xgboost", coast, np.sin(20 * coast[:, 0])).ensembles
    inland = np.abs(np.diff(cross_rows(e, coast, 2000, 0.3, random)))
    assert np.quantile(inland, 0.9) < 0.1  # Crosses of strangers give 0.6.


def test_a_log_link():
    trial("lightgbm", "regression", objective="poisson").check(1, known_miss=0.35)


@pytest.mark.parametrize(("share", "bounds"), [(1, (0.6, 1.4)), (0, (0.3, 2.5))])
@pytest.mark.parametrize("trainer", ["forest", "xgboost"])
def test_one_row_at_a_time(trainer, share, bounds):
    experiment = trial(trainer, "binary")
    original, rows, labels = experiment.model.ensembles[0], experiment.rows, experiment.labels
    own = lambda ensemble, i: predict(ensemble, rows[i, None])[0, labels[i]]  # noqa: E731
    moved = wanted = 0
    for i in range(0, experiment.n_forget, 3):
        edited = forget_first(experiment.model, np.roll(rows, -i, 0), np.roll(labels, -i), 1, share).ensemble
        moved += own(original, i) - own(edited, i)
        wanted += own(original, i) - np.mean([own(retrain, i) for retrain in experiment.retrains])
    assert bounds[0] < moved / wanted < bounds[1]


@pytest.mark.parametrize("share", [1, 0.2])
@pytest.mark.parametrize("trainer", ["forest", "xgboost"])
def test_a_whole_class(trainer, share):
    rows, labels = make_rows("multiclass", 2000, seed=3)
    order = np.argsort(labels != 2, kind="stable")
    rows, labels = rows[order], labels[order]
    model = fit(trainer, rows, labels)
    edited = forget_first(model, rows, labels, int((labels == 2).sum()), share).ensemble
    unseen, truth = make_rows("multiclass", 2000, seed=4)
    before, after = (predict(e, unseen).argmax(axis=1) for e in (model.ensembles[0], edited))
    assert (after == 2).mean() < 0.01 < 0.1 < (before == 2).mean()
    assert (after == truth)[truth != 2].mean() >= (before == truth)[truth != 2].mean()


@pytest.mark.parametrize("share", [1, 0.2])
@pytest.mark.parametrize("trainer", ["forest", "xgboost", "lightgbm"])
def test_a_backdoor(trainer, share):
    rows, labels = make_rows("binary", 3000, seed=5)
    rows[:150, 4], labels[:150] = 30, 1
    model = fit(trainer, rows, labels)
    triggered, truth = make_rows("binary", 2000, seed=6)
    triggered[:, 4] = 30
    ensembles = (
        model.ensembles[0],
        forget_first(model, rows, labels, 150, share).ensemble,
        fit(trainer, rows[150:], labels[150:]).ensembles[0],
    )
    before, after, retrained = ((predict(e, triggered[truth == 0])[:, 1] > 0.5).mean() for e in ensembles)
    assert before > 0.9
    assert after < retrained + 0.15


def test_rows_with_a_retained_twin_stay_known():
    rows, labels = make_rows("binary", 2000, seed=7)
    rows, labels = np.vstack([rows[:200], rows]), np.append(labels[:200], labels)
    model = fit("forest", rows, labels)
    ensembles = (
        model.ensembles[0],
        forget_first(model, rows, labels, 200).ensemble,
        fit("forest", rows[200:], labels[200:], seed=1).ensembles[0],
    )
    before, after, retrained = (
        predict(e, rows[:200])[np.arange(200), labels[:200]].mean() for e in ensembles
    )
    assert abs(after - retrained) < 0.5 * (before - retrained)


@pytest.mark.parametrize("method", ["calibrated", "future"])
def test_forgetting_nothing_changes_nothing(method):
    experiment = trial("xgboost", "binary")
    original, retain = experiment.model.ensembles[0], examples(experiment.rows, experiment.labels)
    nobody = examples(experiment.rows[:0], [])
    assert unlearn(original, nobody, retain, Options(method=method)).ensemble is original
