"""Clocks, memory gauges and scores for the benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn import covariance

CLI_COMMAND = [sys.executable, "-m", "nilearn_glag"]


def time_call(work: Callable[[], Any], repeats: int = 3) -> float:
    """Return the median time of a call."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def measure_command(*command: Any) -> dict[str, Any]:
    """Run a command; return its time, the peak memory of its largest process, and what it printed."""
    start = time.perf_counter()
    # A child's peak counts its parent's memory at the fork, so a small process stands between.
    monitor = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    output = subprocess.check_output([sys.executable, "-c", monitor, *map(str, command)], text=True)
    *printed, peak = output.splitlines()
    unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    return {"seconds": time.perf_counter() - start, "MB": int(peak) / unit, "printed": "\n".join(printed)}


def compute_log_likelihood(precision: np.ndarray, scan: np.ndarray) -> float:
    """Return the mean Gaussian log-likelihood of a scan's z-scored volumes."""
    return float(covariance.log_likelihood(np.corrcoef(scan.T), precision))


def print_table(title: str, rows: Any) -> None:
    """Print a table under a title."""
    table = pd.DataFrame(rows).drop(columns="printed", errors="ignore")
    text = table.to_string(
        index=not isinstance(table.index, pd.RangeIndex), float_format=lambda x: f"{x:.3g}" if x < 999 else f"{x:.0f}"
    )
    print(f"\n{title} ({os.cpu_count()} cores)\n{text}", flush=True)
