"""Small boosters, grown again from all their retained rows."""

import numpy as np
import pytest

import future_onnx
from future_onnx.trees.routing import predict, score
from future_onnx.unlearn.regrow.booster import method
from future_onnx.unlearn.regrow.booster.steps import quantiles
from tests.unlearn.trials import fit, forget_first, trial
from tests.zoo import NATIVE, make_rows, train

N_ROWS, N_FORGET = 2000, 150


def coarse_rows(task, seed=0, missing=False):
    """With few distinct values each is a bin of its own, so every trainer has the same cuts."""
    rows, labels = make_rows(task, N_ROWS, seed, missing)
    rows[:, 1], rows[:, 2] = (
        np.clip(np.round(rows[:, 1] / 300), 0, 14),
        np.round(rows[:, 2].clip(0.1, 0.9) * 16),
    )
    rows[:, 3] = rows[:, 3].clip(0, 7)
    return rows, labels


@pytest.mark.parametrize(
    ("trainer", "task", "format", "settings"),
    [
        ("xgboost", "regression", "onnx", {}),
        ("xgboost", "regression", "xgboost-ubj", {"reg_lambda": 20, "min_child_weight": 15}),
        ("xgboost", "binary", "treelite", {"gamma": 2}),
        ("xgboost", "multiclass", "xgboost-json", {}),
        ("lightgbm", "regression", "lightgbm", {"num_leaves": 8}),
        ("gbdt", "binary", "onnx", {"max_depth": 3}),
    ],
)
def test_where_the_bins_agree_the_result_is_the_retrained_model(trainer, task, format, settings):
    rows, labels = coarse_rows(task)
    settings = {"n_estimators": 8, "max_depth": 4} | settings
    model, retrained = (fit(trainer, rows[n:], labels[n:], format, **settings) for n in (0, N_FORGET))
    result = future_onnx.forget(model, *((rows[at], labels[at]) for at in np.s_[:N_FORGET, N_FORGET:]))
    assert (result.technique, result.regrown_below) == ("regrow", N_ROWS)
    ours, untouched = (
        np.abs(m.predict(list(rows.T)).scores - retrained.predict(list(rows.T)).scores).mean()
        for m in (result.model, model)
    )
    assert ours < untouched / 4


@pytest.mark.parametrize(
    ("trainer", "settings"),
    [
        ("lightgbm", {"objective": "l1"}),
        ("lightgbm", {"objective": "quantile", "alpha": 0.8}),
        ("lightgbm", {"objective": "tweedie"}),
    ],
    ids=str,
)
def test_other_recipes(trainer, settings):
    experiment = trial(trainer, "regression", **settings)
    assert experiment.forget().technique == "regrow"
    experiment.check(1)


@pytest.mark.parametrize("format", ["onnx", "treelite", *NATIVE])
def test_nothing_of_the_forget_rows_is_left_in_the_trees(format):
    """Two models that differ in the forget rows alone become one."""
    trainer, results = "lightgbm" if format == "lightgbm" else "xgboost", []
    rows, labels = make_rows("regression", N_ROWS, missing=True)
    for seed in (1, 2):
        rows[:N_FORGET], labels[:N_FORGET] = make_rows("regression", N_FORGET, seed, missing=True)
        model = future_onnx.load(train(trainer, rows, labels, format, n_estimators=60, max_depth=2)[1])
        results.append((model.ensembles[0], forget_first(model, rows, labels, N_FORGET).ensemble))
    before, after = (np.abs(score(a, rows) - score(b, rows)).mean() for a, b in zip(*results, strict=True))
    assert after < before / 2


@pytest.mark.parametrize(
    ("trainer", "format"), [("xgboost", "onnx"), ("lightgbm", "lightgbm"), ("hist", "treelite")]
)
def test_a_regrown_booster_can_be_regrown_again(trainer, format):
    rows, labels = make_rows("binary", N_ROWS)
    model = train(
        trainer,
        rows,
        labels,
        format,
        max_depth=3,
        **{"max_iter" if trainer == "hist" else "n_estimators": 20},
    )[1]
    for start, stop in (0, 100), (100, 200), (200, 300):
        result = future_onnx.forget(
            model, (rows[start:stop], labels[start:stop]), (rows[stop:], labels[stop:])
        )
        assert (result.technique, result.knowledge, result.exit_code) == ("regrow", "all", 0)
        model = result.data


@pytest.mark.parametrize("trainer", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("missing", [False, True])
def test_missing_values_go_where_the_trainer_would_send_them(trainer, missing):
    rows, labels = coarse_rows("regression", missing=missing)
    settings = {"n_estimators": 8, "max_depth": 3}
    model, retrained = (fit(trainer, rows[n:], labels[n:], "treelite", **settings) for n in (0, N_FORGET))
    outcome, gaps = forget_first(model, rows, labels, N_FORGET), rows.copy()
    gaps[:, 1] = np.nan
    assert outcome.technique == "regrow"
    assert np.allclose(predict(outcome.ensemble, gaps), predict(retrained.ensembles[0], gaps), atol=0.02)


def test_features_that_never_met_stay_apart():
    rows, labels = make_rows("regression", N_ROWS)
    model = fit("lightgbm", rows, labels, interaction_constraints=[[0, 1], [2, 3, 4]])
    outcome = forget_first(model, rows, labels, N_FORGET)
    e = outcome.ensemble
    splits = np.flatnonzero(~e.is_leaf)
    assert outcome.technique == "regrow"
    assert np.array_equal(e.feature[splits] < 2, e.feature[e.parent[splits]] < 2)


@pytest.mark.parametrize(
    ("n_forget", "share", "settings"),
    [
        (5, 1, {}),
        (N_FORGET, 0.95, {}),
        (N_FORGET, 0.95, {"objective": "reg:absoluteerror"}),
        (N_FORGET, 1, {"subsample": 0.8}),
        (N_FORGET, 1, {"reg_alpha": 3}),
        (N_FORGET, 1, {"colsample_bytree": 0.5}),
        (N_FORGET, 1, {"colsample_bynode": 0.5}),
        (N_FORGET, 1, {"monotone_constraints": (0, 1, 0, 0, 0)}),
    ],
    ids=str,
)
def test_the_trees_are_kept_for_a_small_request_or_a_recipe_that_is_not_proved(n_forget, share, settings):
    rows, labels = make_rows("regression", N_ROWS)
    model = fit("xgboost", rows, labels, **settings)
    assert forget_first(model, rows, labels, n_forget, share).technique == "leaves"


@pytest.mark.parametrize(
    "settings", [{"use_missing": False}, {"interaction_constraints": [[0, 1, 2], [1, 3, 4], [0, 3]]}], ids=str
)
def test_rules_that_new_trees_could_break_keep_the_old_ones(settings):
    rows, labels = make_rows("regression", N_ROWS, missing=True)
    assert (
        forget_first(fit("lightgbm", rows, labels, **settings), rows, labels, N_FORGET).technique == "leaves"
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_file_does_not_grow(seed):
    rows, labels = make_rows("binary", 500, seed)
    model = fit("lightgbm", rows, labels, num_leaves=31)
    assert forget_first(model, rows, labels, 25).ensemble.n_nodes <= 1.05 * model.ensembles[0].n_nodes


@pytest.mark.parametrize("format", ["onnx", "lightgbm"])
def test_a_number_past_those_in_training_is_not_taken_for_a_gap(format):
    rows, labels = make_rows("regression", N_ROWS)
    rows[::7, 3], labels[::7] = np.nan, labels[::7] + 5
    result = future_onnx.forget(
        fit("lightgbm", rows, labels, format), *((rows[at], labels[at]) for at in np.s_[:N_FORGET, N_FORGET:])
    )
    largest, far = rows.copy(), rows.copy()
    largest[:, 3], far[:, 3] = np.nanmax(rows[:, 3]), 1000
    assert result.technique == "regrow"
    assert np.array_equal(*(result.model.predict(list(x.T)).scores for x in (largest, far)))


def test_gaps_that_only_the_forget_rows_had_become_zeros_again_as_in_lightgbm():
    rows, labels = make_rows("regression", N_ROWS)
    rows[:N_FORGET, 1] = np.nan
    outcome = forget_first(fit("lightgbm", rows, labels), rows, labels, N_FORGET)
    assert outcome.technique == "regrow"
    assert np.array_equal(*(predict(outcome.ensemble, x[:N_FORGET]) for x in (rows, np.nan_to_num(rows))))


def test_wild_labels_that_reproduce_the_leaves_are_not_taken_for_strangers():
    rows, labels = make_rows("regression", N_ROWS)
    labels[:30] *= 20
    model = fit("lightgbm", rows, labels, num_leaves=31)
    assert np.abs(predict(forget_first(model, rows, labels, 30).ensemble, rows[:30])).mean() < 12


def test_a_booster_too_large_to_regrow_keeps_its_trees(monkeypatch):
    monkeypatch.setattr(method, "_MOST_WORK", 1000)
    assert trial("xgboost", "binary").forget().technique == "leaves"


@pytest.mark.parametrize("seed", range(5))
def test_quantiles_are_numpys(seed):
    random = np.random.default_rng(seed)
    leaves, errors, level = random.choice([1, 2, 5, 299], 200), random.normal(size=200), random.random()
    expected = [np.quantile(errors[leaves == n], level) if n in leaves else 0 for n in range(301)]
    assert np.allclose(quantiles(leaves, errors, level, 301), expected)
