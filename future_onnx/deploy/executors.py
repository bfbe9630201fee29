"""Where a fleet's work runs. Both places are a `concurrent.futures.Executor`."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from future_onnx.errors import BadUsage, ClusterError

Answer = TypeVar("Answer")

_CONNECT_SECONDS = 10


class LocalProcesses(Executor):
    """A pool for each process. One pool of many would fail every task when a single worker is killed."""

    def __init__(self, n_workers: int) -> None:
        self._dispatchers = ThreadPoolExecutor(n_workers)
        self._idle: list[ProcessPoolExecutor] = []

    def submit(self, fn: Callable[..., Answer], /, *args: Any, **kwargs: Any) -> Future[Answer]:
        return self._dispatchers.submit(self._run, partial(fn, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Drop what has not started, and let the rest finish, since a task's output is whole or absent."""
        self._dispatchers.shutdown(cancel_futures=True)
        while self._idle:
            self._idle.pop().shutdown()

    def _run(self, task: Callable[[], Answer]) -> Answer:
        try:
            worker = self._idle.pop()
        except IndexError:  # Spawned, since a fork would copy the locks of the caller's thread pools.
            worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _follow_parent)
        try:
            answer = worker.submit(task).result()
        except BaseException:
            worker.shutdown()
            raise
        self._idle.append(worker)
        return answer


@contextmanager
def dask_cluster(address: str) -> Iterator[Executor]:
    """Use a running cluster. Its scheduler gives a lost worker's task to another worker."""
    try:
        from distributed import Client
    except ImportError:
        raise BadUsage("--scheduler needs Dask. Install future-onnx with its 'dask' extra.") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise ClusterError(f"No Dask scheduler answers at {address}. Check the address.") from None
    with client:
        if not client.nthreads():
            raise ClusterError(f"The Dask scheduler at {address} has no workers. Start some, then rerun.")
        yield client.get_executor(pure=False)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and do not wait for ever on a parent that was killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
