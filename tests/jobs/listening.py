"""Hearing what the job tells the method, and changing what the method answers."""

from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import pytest

from future_onnx.unlearn.options import Outcome


@pytest.fixture
def method(monkeypatch):
    """Stand in a method that nudges each root. It keeps its `calls`, and its outcomes take on `claims`."""
    stand_in = SimpleNamespace(calls=[], claims={})

    def unlearn(ensemble, forget, retain, options, on_progress, unseen=None, **_):
        stand_in.calls.append(SimpleNamespace(forget=forget, retain=retain, options=options, unseen=unseen))
        edited = ensemble.with_cuts(ensemble.roots, ensemble.cut[ensemble.roots] * 1.1)
        return replace(Outcome(edited, "sample", forget.features), **stand_in.claims)

    monkeypatch.setattr(import_module("future_onnx.jobs.procedure"), "unlearn", unlearn)
    return stand_in
