"""What the user may say about their tables."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """Columns go by name, or by number from 1 in a table that has no header."""

    label: str | tuple[str, ...] | None = None  # one for each target; a single one can be guessed
    features: tuple[str, ...] = ()  # the model's inputs, in the model's order
    ignore: tuple[str, ...] = ()  # columns that are neither inputs nor the label
    id_column: str | None = None  # says whose row each is
    weight_column: str | None = None  # what each row counted for in training
    allow_unmatched: bool = False  # go on when some ids or forget rows are not in the training table
    allow_misfit: bool = False  # go on when the rows plainly do not fit the model
    max_rows: int = 200_000  # retained or holdout rows past this many are sampled

    def label_names(self, n_targets: int) -> tuple[str, ...]:
        """A comma parts names only where several are wanted, since a name may hold one."""
        if self.label and isinstance(self.label, str):
            return tuple(map(str.strip, self.label.split(","))) if n_targets > 1 else (self.label,)
        return tuple(self.label or ())
