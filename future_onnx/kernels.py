"""How loops are compiled and spread over threads.

Kernels release the interpreter lock and run on plain threads. That compiles several times faster than
Numba's parallel mode, and leaves no idle workers spinning against torch or onnxruntime.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

_WORTH_A_THREAD = 200_000
_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")  # of version 2, and 1
_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def kernel(function: Function) -> Function:
    """Compile on first call. Callers allocate every array, so kernels need no reference counts."""
    options = {
        "nogil": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
        "_nrt": False,
        "forceinline": True,
    }
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # A read-only install with no home folder has nowhere to cache.
        return cast(Function, numba.njit(**options)(function))


def n_threads() -> int:
    """Return how many threads the current job may use."""
    return _thread_limit.get() or _n_cores()


@cache
def _n_cores() -> int:
    """Return the cores that NUMBA_NUM_THREADS, the CPU affinity and a container's quota all allow."""
    n_cores: int = min(numba.config.NUMBA_NUM_THREADS, numba.config.NUMBA_DEFAULT_NUM_THREADS)
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # No quota is "max", or -1.
            quota, period = map(int, " ".join((_CGROUP / name).read_text() for name in names).split())
            if quota > 0:
                return min(n_cores, -(-quota // period))
    return n_cores


@contextmanager
def thread_limit(limit: int | None) -> Iterator[None]:
    """Cap the threads of kernels and runtimes inside the block. None keeps the current cap."""
    token = _thread_limit.set(limit or _thread_limit.get())
    try:
        yield
    finally:
        _thread_limit.reset(token)


def in_parallel(
    function: Callable[..., None], n_items: int, *arguments: Any, work: int | None = None
) -> None:
    """Call `function(start, stop, *arguments)` over slices of `range(n_items)`.

    Each item must write only to memory of its own, which makes results independent of the thread count.
    `work` counts the inner steps, where they may be too few to repay waking a thread.
    """
    n_slices = min(n_threads(), n_items)
    if n_slices <= 1 or (work is not None and work < _WORTH_A_THREAD):
        function(0, n_items, *arguments)
        return
    first, *others = pairwise(n_items * i // n_slices for i in range(n_slices + 1))
    running = [_pool(os.getpid()).submit(function, *bounds, *arguments) for bounds in others]
    function(*first, *arguments)
    for future in running:
        future.result()


def each_in_parallel(function: Callable[[Item], Result], items: Sequence[Item], work: int) -> list[Result]:
    """Map items of uneven size, in order. Each thread takes the next as soon as it is free."""
    if n_threads() == 1 or work < _WORTH_A_THREAD:
        return list(map(function, items))
    with ThreadPoolExecutor(n_threads()) as pool:
        return list(pool.map(function, items))


def in_background(work: Callable[[], Result]) -> Callable[[], Result]:
    """Start work that releases the interpreter lock, and return a function that waits for it.

    Under a limit of one thread, the work runs when it is waited for.
    """
    if n_threads() == 1:
        return work
    pool = ThreadPoolExecutor(1)
    running = pool.submit(copy_context().run, work)  # The context carries the thread limit.
    pool.shutdown(wait=False)
    return running.result


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool: threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count())
