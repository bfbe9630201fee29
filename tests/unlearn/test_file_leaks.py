"""Small runs of the attacks in benchmarks/leaks, each beside a file that the attack does break."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import future_onnx
from benchmarks.leaks.trials import Trials, given, untouched
from future_onnx.ranks import placements
from future_onnx.trees.routing import route
from future_onnx.trees.sweeps import count, sum_up
from future_onnx.unlearn.fractions import label_unit
from tests.zoo import make_rows, train

BALANCE = 1  # a column of amounts, each its owner's own
RECIPES = {
    "forest": ("forest", {"n_estimators": 30}),
    "shallow": ("forest", {"n_estimators": 30, "max_depth": 8}),
    "extra": ("extra", {"n_estimators": 30, "min_samples_leaf": 3}),
    "lightgbm": ("lightgbm", {"n_estimators": 60, "min_child_samples": 5}),
    "catboost": ("catboost", {"iterations": 40, "depth": 6}),
}
WITH_STATISTICS = {
    "forest.tl": ("forest", "treelite", {"n_estimators": 30}),
    "leafy.tl": ("forest", "treelite", {"n_estimators": 30, "min_samples_leaf": 5}),
    "lightgbm.txt": ("lightgbm", "lightgbm", {"n_estimators": 40, "learning_rate": 0.03}),
    "xgboost.ubj": ("xgboost", "xgboost-ubj", {"n_estimators": 40}),
}


@cache
def trials(recipe):
    trainer, format, settings = WITH_STATISTICS.get(recipe) or (
        RECIPES[recipe][0],
        "onnx",
        RECIPES[recipe][1],
    )
    rows, labels = make_rows("binary", 2400, seed=21)
    return Trials(rows, labels, 1200, lambda x, y, seed: train(trainer, x, y, format, seed, **settings)[1])


def nudge_leaves(data, forget, retain):
    """Pull the person's leaves away from their label by an amount that is no fraction."""
    model = future_onnx.load(data)
    (e,) = model.ensembles
    value, leaves = e.value.copy(), route(e, forget[0])
    value[leaves] += 0.3141592 * ((1 - forget[1][:, None]) / e.n_trees - value[leaves])
    return model.patch([replace(e, value=value)])


def subtract_plainly(data, forget, retain):
    """Take the person out of the counts on their paths, and change nothing else."""
    model = future_onnx.load(data)
    (e,) = model.ensembles
    return model.patch([replace(e, count=e.count - count(e, route(e, forget[0])))])


def test_plainly_subtracted_counts_do_pick_people_out():
    booster = trials("lightgbm.txt")
    assert booster.one_at_a_time(subtract_plainly, booster.hardest(5), BALANCE)[0] >= 2


def test_odd_leaves_do_pick_a_person_out():
    forest = trials("forest")
    assert forest.one_at_a_time(nudge_leaves, forest.hardest(5), BALANCE)[0] == 5


@pytest.mark.parametrize("share", [1, 0.1, 0])
@pytest.mark.parametrize("recipe", [*RECIPES, *WITH_STATISTICS])
def test_no_one_is_picked_out(recipe, share):
    experiment = trials(recipe)
    assert experiment.one_at_a_time(given(share), experiment.hardest(5), BALANCE)[0] == 0


@pytest.mark.parametrize("recipe", ["forest", "shallow"])
def test_an_amount_cannot_be_worked_out_from_the_thresholds_and_everyone_else(recipe):
    experiment = trials(recipe)
    people = experiment.hardest(8)
    assert experiment.one_at_a_time(untouched, people, BALANCE)[1] >= 4
    assert experiment.one_at_a_time(given(1), people, BALANCE)[1] == 0


# Eight trials of 200 candidates are good to about 0.02, which is added to the documented bars.
@pytest.mark.parametrize(
    ("edit", "bounds"),
    [(untouched, (0.7, 1)), (given(1), (0, 0.56)), (given(0.1), (0, 0.59)), (given(0), (0, 0.62))],
    ids=["untouched", "all", "tenth", "none"],
)
def test_forget_rows_have_paths_like_strangers(edit, bounds):
    assert bounds[0] < trials("forest").paths_auc(edit, n_forget=100, n_trials=8) < bounds[1]


def subtract_everyone(data, forget, retain):
    """Edit by default, and then shrink the very leaves that the forget rows reach."""
    model = future_onnx.load(given(0)(data, forget, retain))
    (e,) = model.ensembles
    counts = sum_up(e, (e.count - count(e, route(e, forget[0]))).clip(1) * e.is_leaf)
    return model.patch([replace(e, count=counts)])


@pytest.mark.parametrize(
    ("recipe", "edit", "bounds"),
    [
        ("leafy.tl", subtract_everyone, (0.7, 1)),
        ("leafy.tl", given(0), (0, 0.62)),
        ("lightgbm.txt", given(1), (0, 0.56)),
    ],
    ids=["subtracted", "none", "all"],
)
def test_forget_rows_have_statistics_like_strangers(recipe, edit, bounds):
    assert bounds[0] < trials(recipe).paths_auc(edit, n_forget=100, n_trials=8) < bounds[1]


def test_forget_rows_leaves_do_not_pile_up_at_the_least_size():
    rows, labels = make_rows("binary", 4000, seed=21)
    data = train("forest", rows[:2000], labels[:2000], "treelite", n_estimators=200, min_samples_leaf=5)[1]
    (e,) = future_onnx.forget(data, (rows[:200], labels[:200])).model.ensembles
    own, strangers = ((e.weight[route(e, part)] == 5).mean(axis=0) for part in (rows[:200], rows[2000:]))
    assert placements(own, strangers).mean() == pytest.approx(0.5, abs=0.07)


def test_prices_keep_their_grid_though_their_cap_lies_off_it():
    rows, labels = make_rows("regression", 2000, seed=21)
    prices = np.minimum(100 * np.rint(100 * labels), 100 * np.rint(np.quantile(100 * labels, 0.97)) + 1)
    model = future_onnx.load(train("extra", rows, prices, "treelite", min_samples_leaf=3)[1])
    assert label_unit(model.ensembles[0], prices) == 100
