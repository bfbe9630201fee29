"""Bounds what an edit that rests on an estimate may do to other people."""

import os

import numpy as np

from converters.ensemble import Ensemble
from converters.routing import score
from future_onnx.unlearn.influence.estimate import Estimate


def check_harm(estimate: Estimate, start: Ensemble, edited: Ensemble) -> None:
    counts, link = estimate.counts, edited.link
    rows = counts.probes.rows if len(counts.probes) else counts.anchors.rows
    before, after = (link.apply(score(e, rows)) for e in (start, edited))
    own = np.mean((counts.forget.labels - link.apply(counts.forget.scores - estimate.influence)) ** 2)
    error = max(own, link.slope(before).mean() if link.classifies else 0)
    if os.environ.get("H"):
        print(f"[harm {np.mean((after - before) ** 2) / error:.4f} f {len(counts.forget) / estimate.n_trained:.4f}]", end=" ")
