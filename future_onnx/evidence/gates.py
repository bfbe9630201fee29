"""The limits that a candidate model must keep to, from flags or a TOML file."""

import os
import tomllib
from dataclasses import dataclass, fields, replace
from pathlib import Path

from future_onnx.errors import BadUsage

VERSION = 1
# Accuracy and R2 fall further than AUC does for the same harm.
DEFAULT_UTILITY_LOSS = {"auc": 0.03, "accuracy": 0.05, "r2": 0.05}


@dataclass(frozen=True)
class Gates:
    """Every field is a number from 0 to 1. A limit of 1 turns its gate off."""

    max_utility_loss: float | None = None  # fall in holdout AUC, accuracy or R2; None for its default
    max_changed_decisions: float = 0.2  # share of holdout rows, or else of retained rows
    max_membership: float = 0.1  # distance from 0.5 of the membership test's AUC, and the path test's
    max_drift: float = 0.2  # over all requests in the model's history
    max_forgotten_share: float = 0.5  # of the training rows, over all requests
    cutoff: float = 0.5  # with two classes, a probability above this decides for the second

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            if value is not field.default and not (is_number and 0 <= value <= 1):
                raise BadUsage(f"{field.name} must be a number from 0 to 1, such as 0.05 for 5%.")

    @classmethod
    def load(cls, source: "Gates | str | os.PathLike[str] | None" = None, **flags: float | None) -> "Gates":
        """Return the gates of a TOML file, or the defaults, overridden by the flags that are not None."""
        gates = cls() if source is None else source if isinstance(source, Gates) else _read(Path(source))
        return replace(gates, **{name: value for name, value in flags.items() if value is not None})


def _read(path: Path) -> Gates:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BadUsage(f"Cannot read the gates file {path}: {error.strerror}.") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise BadUsage(f"The gates file {path} is not TOML in UTF-8: {error}.") from None
    if settings.pop("version", VERSION) != VERSION:
        raise BadUsage(f"The gates file {path} is not of version {VERSION}. Upgrade future-onnx to read it.")
    known = [field.name for field in fields(Gates)]
    # A misspelt limit must not leave its gate at the default unnoticed.
    if unknown := sorted(settings.keys() - known):
        raise BadUsage(f"The gates file {path} has an unknown key, {unknown[0]!r}. Use: {', '.join(known)}.")
    return Gates(**settings)
