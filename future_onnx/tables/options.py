"""What the user may say about their tables."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """Columns go by name, or by number from 1 in a table that has no header."""

    label: str | None = None  # by default `label`, `target` or `y`, or the only column left over
    features: tuple[str, ...] = ()  # the model's inputs, in the model's order
    ignore: tuple[str, ...] = ()  # columns that are neither inputs nor the label
    id_column: str | None = None  # says whose row each is
    allow_unmatched: bool = False  # go on when some ids or forget rows are not in the training table
    allow_misfit: bool = False  # go on when the rows plainly do not fit the model
    max_rows: int = 200_000  # retained or holdout rows past this many are sampled
