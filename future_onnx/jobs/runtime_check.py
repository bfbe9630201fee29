"""Checks our scores against those of the real runtime, alongside other work where it can."""

import numpy as np

from future_onnx.kernels import in_background
from future_onnx.tables import Request
from future_onnx.trees.ensemble import Ensemble
from future_onnx_converters.model import Columns, Model

_MOST_ROWS, _FEWEST_ROWS = 256, 16  # of each group
_QUICK_BYTES = 8_000_000  # of a file that the runtime loads in a quarter of a second
_PATHS = 200_000  # rows times trees, which bounds the runtime's work on models with many trees


class RuntimeCheck:
    """Make one as soon as the original is loaded, since a large file is slow to start and to hash.

    The bytes to be written are always checked. They keep the original's operators, so a misreading shows in
    them too, and a large original is loaded only if something else will run it.
    """

    def __init__(self, original: Model, *, is_audited: bool) -> None:
        self._original, self._is_audited = original, is_audited
        self._checks_original = is_audited or len(original.data) <= _QUICK_BYTES
        if self._checks_original:
            original.start_runtime()
        in_background(lambda: original.sha256)

    def begin(self, request: Request, seed: int) -> None:
        """Start on the original."""
        self._rows = _rows_to_check(request, seed)
        self._await_original = in_background(self._check_original) if self._checks_original else lambda: None

    def reload(self, patched: bytes | None, edited: list[Ensemble]) -> Model:
        """Return the model in the bytes that will be written, once it scores as the method meant."""
        if not self._checks_original:  # The runtime takes twelve times the file's size, and can reuse this.
            self._original.release()
            for ensemble in edited:
                ensemble.release()
        candidate = self._original.reload(patched) if patched else self._original
        in_background(lambda: candidate.sha256)
        self._await_original()
        candidate.verify(self._rows, edited)
        return candidate

    def _check_original(self) -> None:
        self._original.verify(self._rows)
        if not self._is_audited:  # Nothing more will run it, and the edited file can use its memory.
            self._original.release_runtime()


def _rows_to_check(request: Request, seed: int) -> Columns:
    """Return forget rows, which reach the edited nodes, and retained rows, which reach others."""
    n_trees = sum(ensemble.n_trees for ensemble in request.forget.model.ensembles)
    n_rows = min(_MOST_ROWS, max(_FEWEST_ROWS, _PATHS // n_trees))
    groups = [rows.sample(n_rows, seed) for rows in (request.forget, request.retain) if rows is not None]
    return [np.concatenate(parts) for parts in zip(*(rows.columns for rows in groups), strict=False)]
