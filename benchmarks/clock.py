"""Wall time of work in this process."""

from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = perf_counter()
    return work(), perf_counter() - start


def warm_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """Return the median time, after a first run that pays for imports and compilation."""
    work()
    return median(timed(work)[1] for _ in range(repeats))
