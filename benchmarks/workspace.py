"""What the user asked for, and the cache that lets a run resume."""

import pickle
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Workspace:
    data: Path
    cache: Path
    only: Sequence[str] = ()
    redo: Sequence[str] | None = None  # empty for all our results, None for none
    prepare: bool = False
    rows: int | None = None
    seed: int = 0

    def chosen(self, cases: Iterable[T]) -> list[T]:
        return [case for case in cases if _mentions(str(case), self.only)]

    def ours(self, path: Path, measure: Callable[[], T]) -> T:
        """Cache a result that depends on the product, and so is subject to `--redo`."""
        if self.redo is not None and _mentions(path.name, self.redo):
            path.unlink(missing_ok=True)
        return remembered(path, measure)


def remembered(path: Path, compute: Callable[[], T]) -> T:
    """Return the value stored at `path`, computing it first if need be. It is a pickle: trust the folder."""
    return pickle.loads(made(path, lambda draft: draft.write_bytes(pickle.dumps(compute()))).read_bytes())


def made(path: Path, write: Callable[[Path], object]) -> Path:
    """Return `path`, having `write` make it unless it exists. A stopped run leaves no half of a file."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(draft := path.with_name(f"draft-{path.name}"))
        draft.replace(path)
    return path


def _mentions(name: str, texts: Sequence[str]) -> bool:
    return not texts or any(text in name for text in texts)
