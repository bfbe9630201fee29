"""Edited boosters under Triton's FIL backend, which loads them with Treelite."""

from pathlib import Path

import numpy as np
import pytest
import treelite

import future_onnx
from tests.deploy.test_triton import fil
from tests.zoo import specimen

pytestmark = pytest.mark.usefixtures("workspace")


def serve(data, name, model_type, *more):
    Path("fraud/1").mkdir(parents=True)
    Path("fraud/1", name).write_bytes(data)
    Path("fraud/config.pbtxt").write_text(fil(model_type, *more))


@pytest.mark.parametrize("name", ["lightgbm-multiclass.tl", "lightgbm_ova-multiclass.tl"])
def test_equal_base_scores_stay_equal_and_the_predictions_are_the_same(name, monkeypatch):
    model = specimen(name)
    table = model.table()
    serve(model.data, "checkpoint.tl", "treelite_checkpoint")
    saved = future_onnx.forget("fraud", table[:10], table[10:]).save()
    header = treelite.Model.deserialize(saved / "checkpoint.tl").get_header_accessor()
    assert not np.ptp(header.get_field("base_scores"))

    monkeypatch.setattr(
        "future_onnx_converters.treelite.model.TreeliteModel.storable", lambda _, edits: list(edits)
    )
    shifted = future_onnx.forget(model.data, table[:10], table[10:]).model
    assert np.ptp(shifted.ensembles[0].base)
    scores = [future_onnx.predict(file, table).scores for file in (shifted, "fraud")]
    np.testing.assert_allclose(*scores, atol=1e-9)
