"""Every exporter's model forgets, and still works in its runtime."""

import numpy as np
import pytest

import future_onnx
from tests.zoo import names, specimen


def loss(model, table):
    """Squared error of the runtime's own output."""
    predicted = future_onnx.predict(model, table)
    labels = table.label.to_numpy()[:, None]
    if predicted.classes:  # A checkpoint numbers its classes, in sorted order.
        labels = labels == np.unique(labels)
    return ((predicted.scores - labels) ** 2).sum(axis=1)


@pytest.mark.parametrize("name", names(faithful=True))
def test_forget_rows_fit_worse_and_unseen_rows_about_as_well(name):
    model = specimen(name)
    table, holdout = model.table(), model.table(holdout=True)
    n_forget = len(table) // 10
    result = future_onnx.forget(model.data, table[:n_forget], table[n_forget:])
    assert result.status == "edited"
    assert len(result.data) <= len(model.data) + 4096
    assert loss(result.model, table)[:n_forget].mean() > loss(result.original, table)[:n_forget].mean()
    # Losing a tenth of a few hundred rows costs a true retrain something too.
    assert loss(result.model, holdout).mean() <= 1.25 * loss(result.original, holdout).mean()
