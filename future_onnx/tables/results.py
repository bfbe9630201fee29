"""What reading gives back. Only `Rows` hold cells; all else here is safe to print."""

from dataclasses import dataclass, replace
from typing import Literal

from future_onnx.errors import BadData
from future_onnx.tables.rows import Rows
from future_onnx.tables.scale import PLAIN, Scale


class NoIdMatches(BadData):
    """None of the ids is in the training table: a typo, or people whom this model never saw."""

    code = "no_id_matches"


class UnclearIds(BadData):
    """An id may be in the training table under another spelling."""

    code = "unclear_ids"


class Misfit(BadData):
    """The rows plainly are not what the model was trained on."""

    code = "misfit"


@dataclass(frozen=True)
class Binding:
    """Which column went where. Names are the user's text, to be escaped wherever they are shown."""

    columns: tuple[str, ...]  # one for each input that the model uses, in the model's order
    label: str | None
    by: Literal["name", "order"]
    id_column: str | None = None
    ignored: tuple[str, ...] = ()
    verified: bool = False
    reason: str = ""  # why it is verified, or why not
    weight_column: str | None = None

    def __str__(self) -> str:
        return f"{self.outline}; {'verified' if self.verified else 'unverified'}: {self.reason}"

    def given_r2(self, r2: float | None) -> "Binding":
        """Return the binding, unverified if a measured R2 is below that of guessing the mean."""
        if r2 is None or r2 >= 0 or not self.verified:
            return self
        return replace(self, verified=False, reason="the model ranks the labels, but its R2 is negative")

    @property
    def outline(self) -> str:
        shown = self.columns if len(self.columns) <= 20 else (*self.columns[:12], "...", *self.columns[-3:])
        parts = [f"{len(self.columns)} by {self.by} ({', '.join(shown)})", f"label: {self.label or 'none'}"]
        if self.id_column:
            parts.append(f"id: {self.id_column}")
        if self.weight_column:
            parts.append(f"weight: {self.weight_column}")
        if self.ignored:
            parts.append(f"ignored: {', '.join(self.ignored[:8])}{', ...' * (len(self.ignored) > 8)}")
        return "; ".join(parts)


@dataclass(frozen=True)
class Request:
    """The rows of one request to forget."""

    forget: Rows  # all of them
    retain: Rows | None
    holdout: Rows | None
    binding: Binding
    has_table: bool = False  # the retained rows are what is left of the training table
    notices: tuple[str, ...] = ()
    n_unmatched: int = 0  # ids, or forget rows, that the training table lacks
    scale: Scale = PLAIN
