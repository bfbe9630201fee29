"""Fixtures for every area. Models come from `tests.zoo`."""

import os
from pathlib import Path

import pytest

# On small tables, the training libraries' threads only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def samples():
    """The folder of sample models and tables. Write nothing there."""
    return Path(__file__).parent.parent / "samples"


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    """A developer's own key must sign nothing here."""
    monkeypatch.delenv("FUTURE_ONNX_KEY", raising=False)
