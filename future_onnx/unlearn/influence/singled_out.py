"""A group that the trees set apart, such as a backdoor, looks like signal, and so seems to have no influence.

Only other rows can show whether its branches hold anyone else.
"""

import numpy as np

from converters.ensemble import Floats
from future_onnx.errors import CannotForget
from future_onnx.unlearn.rows.counts import NodeCounts

_FEWEST_ROWS = 20


def check_not_singled_out(counts: NodeCounts, n_trees: int, start: Floats | None = None) -> None:
    """Stop if nothing shows the retained rows, and one test settles much of the request in the first trees.

    Rows whose label is near a booster's (outputs,) `start` are the usual ones, and may well be many.
    """
    e, forget = counts.ensemble, counts.forget
    if counts.sees_retained or len(forget) < _FEWEST_ROWS:
        return
    leaves = forget.leaves[:n_trees]
    last = e.parent[leaves]
    tests = 2 * e.feature[last] + (e.left[last] == leaves)
    # A path counts if it ends while others go on.
    tests = np.sort(np.where((last != leaves) & (e.depth[leaves] < e.depth.max()), tests, -1), axis=0)
    usual = tests[len(tests) // 2]  # A test that ends most of a row's paths is their median.
    is_settled = (usual >= 0) & ((tests == usual).mean(axis=0) > 0.5)
    if start is not None:
        far = 0.5 if e.link.classifies else 2 * counts.anchors.labels.std()
        is_settled &= np.abs(forget.labels - e.link.apply(start[None])).max(axis=1) >= far
    size = np.bincount(usual[is_settled]).max(initial=0)
    if size >= max(_FEWEST_ROWS, len(forget) / 3):
        raise CannotForget(
            f"The trees set {size:,} of the forget rows apart as a group, as with a backdoor, and nothing "
            "shows whether other people belong to it. Give the other training rows, or a sample of them, "
            "with --retain."
        )
