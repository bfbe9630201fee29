"""What a method says of its edit reaches the user, whatever the method."""

from importlib import import_module
from itertools import cycle
from pathlib import Path

import pytest

import future_onnx
from future_onnx.unlearn.options import Outcome
from tests.cli.running import IDS, ROWS, run, run_json
from tests.evidence.test_report import Page, validate
from tests.zoo import specimen

pytestmark = pytest.mark.usefixtures("workspace")


@pytest.fixture
def claim(monkeypatch):
    """Stand in a method that makes these (technique, regrown_below) claims in turn. Return its options."""

    def install(*claims):
        turns, heard = cycle(claims), []

        def unlearn(ensemble, forget, retain, options, on_progress, **given):
            heard.append(options)
            edited = ensemble.with_cuts(ensemble.roots, ensemble.cut[ensemble.roots] + 0.01)
            return Outcome(edited, "sample", retain.features, *next(turns))

        monkeypatch.setattr(import_module("future_onnx.jobs.procedure"), "unlearn", unlearn)
        return heard

    return install


def test_regrowth_is_told_in_every_form(claim):
    claim(("regrow", 1200))
    words = "branch of up to 1,200 rows"
    assert words in run(f"forget model.onnx {ROWS} --dry-run --report r.html").stdout
    assert words in Page(Path("r.html").read_text()).text
    report = future_onnx.forget("model.onnx", "forget.csv", "retain.csv").report().document
    validate(report)
    for record in (run_json(f"forget model.onnx {ROWS}"), report):
        assert (record["technique"], record["regrown_below"]) == ("regrow", 1200)


@pytest.mark.parametrize("weaker", [("regrow", 30), ("thresholds", None)])
def test_several_ensembles_claim_only_what_holds_for_all(claim, weaker):
    claim(("regrow", 200), weaker, ("regrow", 100))
    model = specimen("calibrated_sigmoid-binary.onnx")
    result = future_onnx.forget(model.data, model.table()[:40], model.table()[40:])
    assert (result.technique, result.regrown_below) == weaker


def test_the_method_hears_that_the_table_is_complete(claim):
    heard = claim(("regrow", 10))
    run(f"forget model.onnx {IDS} --dry-run")
    run(f"forget model.onnx {IDS} --dry-run --complete")
    assert [options.complete for options in heard] == [False, True]
