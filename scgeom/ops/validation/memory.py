"""Whether data fits in memory, where it is kept, and making a large matrix."""

import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..runtime.device import CPU

ALTERNATIVE = "Use the lazy or the sparse form: `affinity.lazy(x)` or `affinity.sparse(x, k)`."
FEWER_FEATURES = (
    'Use principal components instead: run scgeom.pp.recipe_pbmc or sc.pp.pca and pass use_rep="X_pca", or for '
    "arrays scgeom.PCA(50), which keeps sparse data sparse. Or take fewer cells."
)
ALWAYS_FITS = 2**27  # bytes; the blocks of a loop are smaller, and need not ask the system each time
PROCESS, CGROUPS = Path("/proc/self"), Path("/sys/fs/cgroup")
WINDOWS_MEMORY = 2**34  # bytes; assumed on Windows, where the system is not asked
SEARCH_VALUES = 400  # the room that a search is given for each cell, counted as further features


def total_memory(device: torch.device) -> int:
    """The bytes of a GPU, or those that this process can still take on the host."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if sys.platform == "win32":
        return WINDOWS_MEMORY
    import resource

    mapped = resident = shared = data = 0
    with suppress(OSError):
        pages = (PROCESS / "statm").read_text().split()
        mapped, resident, shared, _, _, data, _ = (int(count) * mmap.PAGESIZE for count in pages)
    physical = min([os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE, *_cgroup_limits()])
    left = [physical - (resident - shared)]
    for kind, used in ((resource.RLIMIT_AS, mapped), (resource.RLIMIT_DATA, data)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            left.append(limit - used)
    return max(0, min(left))


def _cgroup_limits() -> Iterator[int]:
    """What a container or a job scheduler allows this process' control group and those above it, in v1 or v2."""
    with suppress(OSError):
        for line in (PROCESS / "cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            name, own = "memory.limit_in_bytes" if controllers else "memory.max", Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):  # no such file, or "max" for no limit
                    yield int((CGROUPS / controllers / folder / name).read_text())


def check_memory(size: float, what: str, alternative: str, device: torch.device = CPU) -> None:
    """Refuse work that needs `size` more bytes than there are."""
    if size > ALWAYS_FITS and size > (memory := total_memory(device)):
        raise ValueError(
            f"{what} needs about {size / 1e9:,.1f} GB of memory, but this process can take only "
            f"{memory / 1e9:,.1f} GB. {alternative}"
        )


def check_dense(
    shape: tuple[int, ...], itemsize: int, alternative: str, *, copies: int = 2, device: torch.device = CPU
) -> None:
    """Refuse a dense matrix unless that many `copies` fit. Almost any work on it makes a second."""
    size, sides = float(np.prod(shape, dtype=float)) * itemsize, " x ".join(f"{side:,}" for side in shape)
    check_memory(copies * size, f"Work on a dense {sides} matrix ({size / 1e9:,.1f} GB)", alternative, device)


def check_fits(n: int, m: int, like: Tensor, alternative: str = ALTERNATIVE) -> None:
    check_dense((n, m), like.element_size(), alternative, device=like.device)


@contextmanager
def explain_failed_allocation() -> Iterator[None]:
    """Estimates can fall short. An allocation that then fails on the host gets the same kind of error."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(word in str(error) for word in ("CPUAllocator", "bad_alloc")):
            raise
        raise ValueError(
            f"This call needs more memory than the process can take ({error}). Ask for fewer neighbours, components "
            f"or points. Is the data wide? {FEWER_FEATURES}"
        ) from error


def storage_device(shape: tuple[int, int], device: torch.device) -> torch.device:
    """Where to store cells for a neighbour search: on the host, if they would need over half of `device`'s memory."""
    n, d = shape
    return device if 8 * n * (d + SEARCH_VALUES) < total_memory(device) / 2 else CPU


def new_matrix(n: int, m: int, like: Tensor) -> Tensor:
    """NumPy asks for huge pages, which are several times quicker to fill."""
    if like.device != CPU:
        return like.new_empty(n, m)
    return torch.from_numpy(np.empty((n, m), f"f{like.element_size()}"))
