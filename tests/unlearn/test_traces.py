"""What the file itself says about the forget rows, and the evidence needed before deleting any of it."""

import numpy as np
import pytest

import future_onnx
from future_onnx.trees.routing import predict, route
from future_onnx.unlearn.edits import traces
from future_onnx.unlearn.methods import unlearn
from future_onnx.unlearn.options import Given, Options
from future_onnx.unlearn.rows import counts
from future_onnx.unlearn.rows.counts import count_rows
from tests.unlearn.trials import examples, fit, forget_first, trial
from tests.zoo import make_rows

PLANTED = 987_654.0
FAMILIES = [("forest", "binary"), ("forest", "regression"), ("xgboost", "binary"), ("lightgbm", "regression")]


@pytest.fixture(params=["regrown", "kept"])
def boosters_either_way(request, monkeypatch):
    if request.param == "kept":
        monkeypatch.setattr("future_onnx.unlearn.regrow.booster.method._MOST_WORK", 0)


def written(model, ensemble):
    return future_onnx.load(model.patch([ensemble])).ensembles[0]


@pytest.mark.parametrize("case", FAMILIES, ids="-".join)
@pytest.mark.parametrize(
    ("share", "n_newer", "knowledge"), [(0.9, 0, "sample"), (0.9, 270, "sample"), (0.5, 2000, "sample")]
)
def test_missing_rows_are_noticed_and_cost_a_booster_no_branch(case, share, n_newer, knowledge):
    experiment = trial(*case)
    n, kept = experiment.n_forget, round(share * (len(experiment.rows) - experiment.n_forget))
    newer = make_rows(case[1], n_newer, seed=20)
    retain = (
        np.vstack([experiment.rows[n : n + kept], newer[0]]),
        np.append(experiment.labels[n : n + kept], newer[1]),
    )
    original = experiment.model.ensembles[0]
    outcome = unlearn(
        original, examples(experiment.rows[:n], experiment.labels[:n]), examples(*retain), Options()
    )
    assert outcome.knowledge == knowledge
    assert case[0] == "forest" or written(experiment.model, outcome.ensemble).n_nodes == original.n_nodes
    # Where most of the "retained" rows never trained the model, the estimate is about as rough as with none.
    assert abs(experiment.left(outcome.ensemble)) < (0.4 if n_newer < kept else 0.5)


def test_newer_rows_beside_all_the_training_rows_still_count_as_all():
    experiment = trial("forest", "binary")
    newer = make_rows("binary", 500, seed=20)
    rows, labels = np.vstack([experiment.rows, newer[0]]), np.append(experiment.labels, newer[1])
    outcome = forget_first(experiment.model, rows, labels, experiment.n_forget)
    assert outcome.knowledge == "all"
    assert abs(experiment.left(outcome.ensemble)) < 0.25


@pytest.mark.parametrize("case", [*FAMILIES[:2], ("gbdt", "binary")], ids="-".join)
@pytest.mark.usefixtures("boosters_either_way")
def test_every_leaf_left_holds_a_retained_row(case):
    experiment = trial(*case, fraction=0.4)
    edited = written(experiment.model, experiment.forget().ensemble)
    assert edited.n_nodes < experiment.model.ensembles[0].n_nodes
    reached = np.unique(route(edited, experiment.rows[experiment.n_forget :]))
    assert len(reached) == edited.is_leaf.sum()


@pytest.mark.parametrize("trainer", ["forest", "gbdt"])
def test_reseating_moves_no_retained_row(trainer):
    rows, labels = make_rows("binary", 1000, seed=2, missing=trainer == "forest")
    model = fit(trainer, rows, labels, "treelite")
    original = model.ensembles[0]
    groups = examples(rows[:200], labels[:200]), examples(rows[200:], labels[200:])
    moved = traces.recentre(
        count_rows(original, Given(*groups), Options(), np.random.default_rng(0)), original
    )
    assert (moved.threshold != original.threshold).sum() > 20
    assert (route(moved, rows[200:]) == route(original, rows[200:])).all()


def test_seats_hold_the_closest_values_of_all_the_rows(monkeypatch):
    monkeypatch.setattr(counts, "_MAX_CELLS", 0)  # so that the retained rows come in batches
    rows, labels = make_rows("binary", 5000, seed=2)
    e = fit("forest", rows, labels, n_estimators=3).ensembles[0]
    groups = examples(rows[:100], labels[:100]), examples(rows[100:], labels[100:])
    margins = count_rows(e, Given(*groups), Options(), np.random.default_rng(0)).margins
    reach = np.full((2, e.n_nodes), -np.inf)
    for (_, row), node in np.ndenumerate(route(e, rows)):
        while (split := e.parent[node]) != node:
            value = rows[row, e.feature[split]] * (1 if e.left[split] == node else -1)
            reach[int(row >= 100), node] = max(reach[int(row >= 100), node], value)
            node = split
    closest, defined = np.unique(e.parent[reach[0] > reach[1]]), np.flatnonzero(margins.defined())
    sides = np.append(e.left[defined], e.right[defined])
    assert len(closest) > 20
    assert np.isin(closest, defined).all()
    # The others passed over retained rows that the bootstrap left out, to sit midway from a forget row.
    for split in np.setdiff1d(defined, closest):
        own = np.array([reach[0, e.left[split]], -reach[0, e.right[split]]])
        middles = own[:, None] / 2 + rows[:, e.feature[split]] / 2
        assert np.isclose(middles, e.threshold[split], rtol=1e-6, atol=0).any()
    assert np.array_equal(margins.retained_reach[sides], reach[1, sides])


@pytest.mark.usefixtures("boosters_either_way")
def test_no_threshold_is_a_forgotten_rows_own_value():
    experiment = trial("xgboost", "binary")
    own = np.setdiff1d(
        experiment.rows[: experiment.n_forget, 1:3], experiment.rows[experiment.n_forget :, 1:3]
    )
    assert np.isin(experiment.model.ensembles[0].threshold, own).sum() > 20
    assert not np.isin(written(experiment.model, experiment.forget().ensemble).threshold, own).any()


@pytest.mark.parametrize("edit", ["all", "thresholds"])
@pytest.mark.parametrize("share", [1, 0.1, 0])
@pytest.mark.parametrize(
    ("trainer", "settings"),
    [("forest", {}), ("extra", {}), ("gbdt", {}), ("xgboost", {"tree_method": "exact"})],
    ids=["forest", "extra", "gbdt", "xgboost"],
)
def test_an_extreme_value_cannot_be_read_back(trainer, settings, share, edit):
    rows, labels = make_rows("regression", 600, seed=8)
    rows[0, 1], labels[0] = PLANTED, labels.max() + 3
    model = fit(trainer, rows, labels, n_estimators=15, **settings)
    # A threshold far out that is still within reach of the value tells its size.
    telling = lambda e: ((e.threshold > 20_000) & (e.threshold < 10 * PLANTED)).sum()  # noqa: E731
    assert telling(model.ensembles[0]) > 0
    assert (
        telling(written(model, forget_first(model, rows, labels, 5, share, edit=edit, steps=5).ensemble)) == 0
    )


@pytest.mark.parametrize("trainer", ["forest", "gbdt", "xgboost"])
def test_an_extreme_label_cannot_be_read_back(trainer):
    rows, labels = make_rows("regression", 600, seed=8)
    labels[0] = 500
    model = fit(trainer, rows, labels)
    edited = written(model, forget_first(model, rows, labels, 5).ensemble)
    assert predict(model.ensembles[0], rows[:1])[0, 0] > 200
    assert abs(predict(edited, rows[:1])[0, 0]) < 25
    assert np.abs(edited.value).max() < 0.1 * np.abs(model.ensembles[0].value).max()


@pytest.mark.usefixtures("boosters_either_way")
def test_the_base_value_is_the_retained_rows_mean():
    experiment = trial("xgboost", "binary")
    edited = written(experiment.model, experiment.forget().ensemble)
    retained_mean = experiment.labels[experiment.n_forget :].mean()
    assert edited.link.apply(edited.base) == pytest.approx(retained_mean, abs=1e-5)
    assert retained_mean != pytest.approx(experiment.labels.mean(), abs=1e-4)


def test_a_checkpoints_counts_tell_how_much_the_rows_mattered():
    rows, labels = make_rows("binary", 3000, seed=5)
    rows[:150, 4], labels[:150] = 30, 1
    model = fit("lightgbm", rows, labels, "treelite")
    triggered, truth = make_rows("binary", 2000, seed=6)
    triggered[:, 4] = 30
    edited = forget_first(model, rows, labels, 150, share=0).ensemble
    before, after = (predict(e, triggered[truth == 0])[:, 1].mean() for e in (model.ensembles[0], edited))
    assert before > 0.9
    assert after < 0.6
