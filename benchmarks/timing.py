"""The minimum time and the peak memory of repeated calls. The peers' Python 3.14 imports this module."""

import gc
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Pairs of (run count, elapsed seconds). Repetition stops once both values of any pair are reached.
STOPPING_RULES = [(1, 2.5), (3, 1), (7, 0.3), (200, 0.05)]


@dataclass(frozen=True)
class Timing:
    """A workload that runs in a subprocess returns its own Timing, which excludes the cost of communication."""

    seconds: float
    result: Any
    memory_mb: float | None = None
    run_count: int = 1


def time_once(function: Callable[[], Any]) -> Timing:
    start = time.perf_counter()
    result = function()
    return result if isinstance(result, Timing) else Timing(time.perf_counter() - start, result)


def time_repeatedly(function: Callable[[], Any]) -> Timing:
    gc.collect()
    initial_mb, start = _reset_peak_memory(), time.perf_counter()
    min_seconds, run_count = float("inf"), 0
    while True:
        timing = time_once(function)
        min_seconds, run_count = min(min_seconds, timing.seconds), run_count + timing.run_count
        elapsed = time.perf_counter() - start
        if any(run_count >= count and elapsed >= seconds for count, seconds in STOPPING_RULES):
            break
        del timing  # Its result must not count toward the next run's peak memory.
    memory_mb = timing.memory_mb
    if memory_mb is None and initial_mb is not None:
        memory_mb = _read_peak_memory() - initial_mb
    return Timing(min_seconds, timing.result, memory_mb, run_count)


def _reset_peak_memory() -> float | None:
    """Set the peak RSS to the current RSS, and return it in MB. Only Linux supports this."""
    if sys.platform != "linux":
        return None
    Path("/proc/self/clear_refs").write_text("5")
    return _read_peak_memory()


def _read_peak_memory() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
