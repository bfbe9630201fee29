"""The two sides of each timed trick do the same job."""

import numpy as np

import future_onnx
from benchmarks.speed import dense, tricks
from tests.zoo import make_rows, train


def test_both_ways_read_the_same_lists_and_write_the_same_bytes(samples):
    data = (samples / "model.onnx").read_bytes()
    plain, [trees] = tricks._read_plainly(data), tricks._read_by_wire(data)
    assert len(plain) > 10
    assert all(np.array_equal(items, trees.attributes[name].value) for name, items in plain.items())
    assert tricks._write_plainly(data, plain) == tricks._write_by_wire(data, trees) == data


def test_the_dense_surrogate_has_the_sparse_ones_gradient():
    rows, labels = make_rows("binary", 300)
    (e,) = future_onnx.load(train("forest", rows, labels, n_estimators=5)[1]).ensembles
    sparse = future_onnx.SoftForest(e, rows, min_weight=0)
    ours, theirs = (
        dense.gradient(f, rows, sparse.scale.ranks(rows)) for f in (sparse, dense.DenseForest(sparse, "cpu"))
    )
    assert np.abs(ours - theirs).max() < 1e-4 * np.abs(ours).max()
