"""Measure one tool's time, peak memory and answer on one dataset."""

import hashlib
import traceback
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.data import Dataset, get_data_directory
from benchmarks.isolation import ProcessTerminatedError, run_isolated
from benchmarks.jobs import Tool
from benchmarks.results import Answer, Measurement, PeerNotInstalledError
from benchmarks.timing import time_once, time_repeatedly


def measure_tool(tool: Tool, data: Dataset) -> Measurement:
    return run_measurement(tool, partial(_measure_in_process, tool, data))


def run_measurement(tool: Tool, function: Callable[[], Measurement]) -> Measurement:
    """Call `function` in its own process, and report any failure as a Measurement."""
    try:
        return run_isolated(partial(_catch_errors, tool, function))
    except ProcessTerminatedError as error:
        return Measurement(tool.name, tool.role, "failed", str(error))


def _catch_errors(tool: Tool, function: Callable[[], Measurement]) -> Measurement:
    try:
        return function()
    except BaseException as error:  # A Rust panic does not derive from Exception.
        if tool.role == "betahat":
            traceback.print_exc(limit=-3)
        elif isinstance(error, PeerNotInstalledError | ModuleNotFoundError):
            return Measurement(tool.name, tool.role, "absent", str(error))
        return Measurement(tool.name, tool.role, "failed", f"{type(error).__name__}: {error}".splitlines()[0])


def _measure_in_process(tool: Tool, data: Dataset) -> Measurement:
    if tool.role == "reference":
        return Measurement(tool.name, tool.role, answer=_get_reference_answer(tool, data))
    if tool.warms_up:
        tool.set_up(data.resize(data.warm_up_row_count)).run()
    workload = tool.set_up(data)
    timing = time_repeatedly(workload.run)
    return Measurement(
        tool.name,
        tool.role,
        seconds=timing.seconds,
        run_count=timing.run_count,
        memory_mb=timing.memory_mb,
        output_mb=workload.measure_output and workload.measure_output(timing.result),
        answer=workload.read(timing.result),
    )


def _get_reference_answer(tool: Tool, data: Dataset) -> Answer:
    """Cache the answer in the data directory, because it takes longer than the fits that it checks."""
    digest = hashlib.sha256(f"{tool.name} {data.formula} {data.weights}".encode()).hexdigest()[:16]
    path = get_data_directory() / f"{data.cache_key}-{digest}.npz"
    if not path.exists():
        workload = tool.set_up(data)
        np.savez(path, **workload.read(time_once(workload.run).result))
    with np.load(path) as answer:
        return dict(answer)
