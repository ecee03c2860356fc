"""Cache-sized blocks of work, shared among the CPU's cores.

torch's own threads meet at a barrier after every operation, and stall when another process takes a core. Here
each block runs on one thread from start to end, so results do not depend on the number of threads either.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from .device import CPU

T = TypeVar("T")
R = TypeVar("R")

MOST_THREADS = 8  # more would only wait for the GIL
CACHED_ROWS = 2048  # a block of this many rows stays in a CPU's cache through a whole network
MIN_PARALLEL_SECONDS = 5e-4  # less work than this is not worth waking a thread for
FORKED_WITHOUT_EXEC = 0x40  # among Linux's flags of a process

_local = threading.local()
_importing_process = os.getpid()


@contextmanager
def one_thread() -> Iterator[None]:
    """Run each torch operation on one thread, and keep the others for `in_parallel`."""
    if hasattr(_local, "workers"):
        yield
        return
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    _local.workers = min(before, MOST_THREADS) - 1
    try:
        with ThreadPoolExecutor(max(1, _local.workers), initializer=_start_worker) as _local.pool:
            yield
    finally:
        del _local.workers, _local.pool
        torch.set_num_threads(before)


@cache
def _is_forked(process: int) -> bool:
    """Linux also knows of a fork from before this module was imported."""
    status = Path("/proc/self/stat")
    flags = int(status.read_bytes().rpartition(b")")[2].split()[6]) if status.exists() else 0
    return process != _importing_process or bool(flags & FORKED_WITHOUT_EXEC)


@contextmanager
def safe_after_fork() -> Iterator[None]:
    """A fork copies OpenMP's record of its threads but not the threads, so it would wait for them for ever.

    A forked process therefore uses only the threads of `in_parallel`.
    """
    if not _is_forked(os.getpid()):
        yield
        return
    with one_thread(), threadpool_limits(1, "openmp"):
        yield


def _start_worker() -> None:
    torch.set_num_threads(1)
    _local.workers = 0


@contextmanager
def all_threads() -> Iterator[None]:
    """Within `one_thread`, give the threads back to a library that shares out one large operation itself."""
    before = torch.get_num_threads()
    if not _is_forked(os.getpid()):
        torch.set_num_threads(max(before, getattr(_local, "workers", 0) + 1))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def in_parallel(function: Callable[[T], R], items: Iterable[T], device: torch.device = CPU) -> list[R]:
    """`[function(item) for item in items]`. On a GPU the calls only queue kernels, so they run in turn."""
    jobs = list(enumerate(items))
    if device != CPU or len(jobs) < 2:
        return [function(item) for _, item in jobs]
    results: list[Any] = [None] * len(jobs)
    queue, with_grad = iter(jobs), torch.is_grad_enabled()

    def work() -> None:
        try:
            with torch.set_grad_enabled(with_grad):
                for position, item in queue:
                    results[position] = function(item)
        finally:
            jobs.clear()  # an error or Ctrl-C stops the other threads too

    with one_thread():
        workers, _local.workers = _local.workers, 0
        try:
            futures = [_local.pool.submit(work) for _ in range(min(workers, len(results) - 1))]
            work()
            for future in futures:
                if not future.cancel():
                    future.result()
        finally:
            _local.workers = workers
    return results


class RepeatedJobs:
    """Runs the jobs of step after step: on several threads, or in turn if that is quicker than waking a thread."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.calls, self.quick = device, 0, False

    def __call__(self, jobs: list[Callable[[], object]]) -> None:
        self.calls += 1
        # The first call may compile, so the second is the one that is timed.
        if self.quick or self.calls == 2:
            start = time.perf_counter()
            for job in jobs:
                job()
            self.quick = self.quick or time.perf_counter() - start < MIN_PARALLEL_SECONDS
        else:
            in_parallel(lambda job: job(), jobs, self.device)


def blocks(x: Tensor) -> tuple[Tensor, ...]:
    return x.split(CACHED_ROWS if x.device == CPU else 64 * CACHED_ROWS)


def in_blocks(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function(x)`, for a function that takes each row on its own."""
    return torch.cat(in_parallel(function, blocks(x), x.device))


def spans(n: int, most: int) -> list[slice]:
    """Slices of about equal length, at most `most`, that cover `range(n)`."""
    count = max(1, -(-n // max(1, most)))
    return [slice(n * part // count, n * (part + 1) // count) for part in range(count)]


def block_values(device: torch.device) -> int:
    """How many numbers a temporary should hold: a few fit a CPU's cache, and one keeps a GPU busy."""
    if device.type != "cuda":
        return 2**18 if device == CPU else 2**24
    # From the GPU's total memory and not its free memory, so that results do not depend on other processes.
    return 2 ** min(26, int(math.log2(torch.cuda.get_device_properties(device).total_memory / 512)))
