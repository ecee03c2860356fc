"""Rows shared among the processes of `torch.distributed`. Each holds all the data and gets the whole result."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from datetime import timedelta
from typing import TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from .threads import block_values

SHUTDOWN_SECONDS = 0.2  # the wait before the process group is destroyed

T = TypeVar("T")

_sharing = ContextVar("sharing", default=False)


@contextmanager
def distributed(timeout: float = 600) -> Iterator[int]:
    """Share neighbour searches and the forces of t-SNE and UMAP among the processes of `torchrun`.

    All processes must make the same calls on the same data, with the same seed, and each gets the whole result. With
    CUDA, each uses the GPU of its local rank.

    Parameters
    ----------
    timeout
        The seconds to wait for another process before raising an error. It is ignored if `torch.distributed` is already
        initialised.

    Returns
    -------
    A context manager, whose value is the rank of this process.

    Examples
    --------
    Save this as `script.py`, and run `torchrun --nproc-per-node 2 script.py`.

    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> with scgeom.distributed() as rank:  # doctest: +SKIP
    ...     scgeom.tl.umap_torch(adata)
    ...     if rank == 0:
    ...         adata.write_h5ad("mapped.h5ad")
    """
    started = not dist.is_initialized()
    if started and "RANK" not in os.environ:
        raise ValueError("scgeom.distributed() needs several processes: start the script with torchrun.")
    if started:
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, timeout=timedelta(seconds=timeout))
    token = _sharing.set(True)
    try:
        yield dist.get_rank()
    finally:
        _sharing.reset(token)
        if started:
            # gloo's threads need the GIL to drop their last tensors; torch 2.5 holds it while it waits for them.
            time.sleep(SHUTDOWN_SECONDS)
            dist.destroy_process_group()


def n_ranks() -> int:
    return dist.get_world_size() if _sharing.get() else 1


def own(jobs: Sequence[T]) -> Sequence[T]:
    """The jobs that this process does."""
    return jobs[dist.get_rank() :: n_ranks()] if n_ranks() > 1 else jobs


def block_size(total: int, device: torch.device) -> int:
    """`block_values`, or less, so that each process gets some of the `total`."""
    return min(block_values(device), -(-total // n_ranks()))


def combined(part: Tensor, operation: str = "SUM") -> Tensor:
    """The rows of all processes, from each one's own rows among zeros. Adding zeros is exact."""
    if n_ranks() == 1:
        return part
    whole = part.clone()
    try:
        dist.all_reduce(whole, getattr(dist.ReduceOp, operation))
    except RuntimeError as error:
        raise RuntimeError(
            "Another process has died or stopped responding, so its share of the cells is missing."
        ) from error
    return whole


def check_alike(x: Tensor, rng: np.random.Generator) -> None:
    """Processes with different data or seeds would silently mix their results."""
    if n_ranks() > 1:
        fingerprint = [*x.shape, float(x[:: 1 + len(x) // 1000].cpu().double().sum()), deepcopy(rng).random()]
        ours = torch.tensor(fingerprint, dtype=torch.float64, device="cpu")
        if not torch.allclose(combined(ours, "MAX"), combined(ours, "MIN"), rtol=1e-9, atol=0):
            raise ValueError("The processes have different data or seeds. Give all the same cells and random_state.")
