"""What the benchmarks share: a clock, a cache and a table."""

import ctypes
import json
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / "benchmarks" / "cache"
SEEDS = (0, 1, 2)


def as_adata(x):
    from anndata import AnnData

    return AnnData(obsm={"X_pca": x})


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def memory(field="VmHWM"):
    """This process' peak in GB, or its present size for "VmRSS". Linux only."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def best_of(call, seconds=1.0):
    """The time and the result. Quick calls are repeated, so that neither side is timed cold."""
    runs = [timed(call)]
    while sum(run[0] for run in runs) < seconds and len(runs) < 9:
        runs.append(timed(call))
    return min(run[0] for run in runs), runs[0][1]


def best_of_three(call):
    """The time and the result. A call of 10 s or more runs once."""
    seconds, result = timed(call)
    return min([seconds, *(timed(call)[0] for _ in range(2 * (seconds < 10)))]), result


def measured(call):
    """The time, the GB by which the call raised the process' memory at its peak, and the result."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    seconds, result = best_of(call)
    return seconds, memory() - before, result


def capped(call, limit):
    """The time, whether the call finished, and its result. It is stopped after `limit` seconds."""

    def stop(*_):
        raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        seconds, result = best_of(call)
        return seconds, True, result
    except (KeyboardInterrupt, SystemError):
        # numba wraps an interrupt in a SystemError.
        if signal.getitimer(signal.ITIMER_REAL)[0]:
            raise
        return limit, False, None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def median_seconds(function, repeats=5):
    return float(np.median([timed(function)[0] for _ in range(repeats)]))


def cached(name, compute):
    """For slow runs; delete benchmarks/cache to redo them."""
    path = CACHE / f"{name}.json"
    if not path.exists():
        result = json.dumps(compute(), default=float)
        CACHE.mkdir(exist_ok=True)
        path.write_text(result)
    return json.loads(path.read_text())


def combine(rows, how=np.mean):
    return {key: float(how([row[key] for row in rows])) for key in rows[0]}


@contextmanager
def busy_core():
    process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        yield
    finally:
        process.kill()
        process.wait()


def formatted(value):
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)


def echo(row):
    """Print a row to stderr as soon as it is known, since its table may come much later. Returns the row."""
    print(", ".join(f"{key}: {formatted(value)}" for key, value in row.items()), file=sys.stderr, flush=True)
    return row


def table(title, rows):
    """Print rows of dicts as Markdown."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    print(f"\n### {title}\n\n| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    for row in rows:
        print("| " + " | ".join(formatted(row.get(key, "")) for key in columns) + " |")
    sys.stdout.flush()
