"""The paper's method, and the default one when only thresholds may move."""

import numpy as np
import onnx
import pytest

from converters.routing import predict
from future_onnx.errors import BadData, BadUsage
from future_onnx.unlearn.methods import unlearn
from future_onnx.unlearn.options import Examples, Options
from tests.unlearn.trials import trial

QUICK = {"steps": 15, "batch_size": 128}


@pytest.mark.parametrize("share", [1, 0])
@pytest.mark.parametrize("case", [("forest", "binary"), ("xgboost", "multiclass")], ids="-".join)
def test_the_papers_method_aims_at_the_forget_rows(case, share):
    experiment = trial(*case)
    original, edited = (
        experiment.model.ensembles[0],
        experiment.forget(share, method="future", **QUICK).ensemble,
    )
    groups = experiment.rows[: experiment.n_forget], experiment.unseen[0]
    on_forgotten, on_unseen = (
        predict(original, rows).max(axis=1).mean() - predict(edited, rows).max(axis=1).mean()
        for rows in groups
    )
    assert on_forgotten > max(0.01, 2 * on_unseen)
    assert experiment.harm(edited) < 1.1


@pytest.mark.parametrize("share", [1, 0])
@pytest.mark.parametrize("trainer", ["forest", "xgboost"])
def test_editing_thresholds_keeps_every_leaf_as_it_is(trainer, share):
    experiment = trial(trainer, "binary", max_depth=7)
    original, edited = experiment.model.ensembles[0], experiment.forget(share, edit="thresholds").ensemble
    assert (edited.threshold != original.threshold).sum() > 100
    assert np.array_equal(edited.value, original.value)
    assert np.array_equal(edited.base, original.base)


@pytest.mark.parametrize("trainer", ["forest", "xgboost"])
def test_the_papers_graph_differs_in_thresholds_alone(trainer):
    experiment = trial(trainer, "binary")
    edited = experiment.forget(method="future", **QUICK).ensemble
    files = [
        onnx.load_from_string(data) for data in (experiment.model.data, experiment.model.patch([edited]))
    ]
    before, after = (
        next(a for n in f.graph.node for a in n.attribute if a.name == "nodes_values") for f in files
    )
    assert 0 < np.mean(np.array(before.floats) != np.array(after.floats)) < 0.5
    after.CopyFrom(before)
    assert files[0] == files[1]


@pytest.mark.parametrize("case", [("forest", "binary"), ("lightgbm", "regression")], ids="-".join)
def test_thresholds_alone_take_away_much_of_the_memorisation(case):
    experiment = trial(*case)
    edited = experiment.forget(edit="thresholds", **QUICK).ensemble
    assert abs(experiment.left(edited)) < 0.6
    assert experiment.harm(edited) < 1.08


def test_only_the_papers_method_does_without_labels():
    experiment = trial("xgboost", "binary")
    original, unlabelled = experiment.model.ensembles[0], Examples(experiment.rows[:50], None, 50)
    with pytest.raises(BadData, match=r"--label.*--method future"):
        unlearn(original, unlabelled, None, Options())
    edited = unlearn(original, unlabelled, None, Options(method="future", **QUICK)).ensemble
    assert (edited.threshold != original.threshold).any()


def test_the_papers_method_refuses_a_regressor():
    with pytest.raises(BadUsage, match="classifiers only"):
        trial("lightgbm", "regression").forget(method="future")
