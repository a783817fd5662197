"""Run a function in its own process, so that no tool is affected by another's threads, heap or crash."""

import multiprocessing
import os
import resource
import signal
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import psutil

# The kernel enforces this limit on each process, including R and the peers' Python.
MAX_MEMORY_BYTES = psutil.virtual_memory().total // 2
# A tool with several processes can exceed that limit in total, so available memory is also polled.
MIN_AVAILABLE_BYTES = 0.3 * psutil.virtual_memory().total
TIMEOUT_SECONDS = 300

# Closed after the function returns. A tool registers its cluster here.
exit_stack = ExitStack()
_context = multiprocessing.get_context("forkserver")


class ProcessTerminatedError(Exception):
    """The process crashed, timed out or was killed because available memory was low."""


def preload_module(name: str) -> None:
    """Import a module once, in the fork server."""
    _context.set_forkserver_preload([name])


def run_isolated(function: Callable[[], Any], timeout: float = TIMEOUT_SECONDS) -> Any:
    receiver, sender = _context.Pipe(duplex=False)
    arguments = cloudpickle.dumps(function), sender, dict(os.environ), MAX_MEMORY_BYTES
    process = _context.Process(target=_run_child, args=arguments)
    process.start()
    sender.close()
    try:
        _wait_for_result(receiver, timeout)
        return receiver.recv()
    except EOFError:
        process.join()
        raise ProcessTerminatedError(f"the process exited with status {process.exitcode}") from None
    finally:
        # The process group includes the tool's subprocesses, such as R.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()
        receiver.close()


def _wait_for_result(receiver: Connection, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while not receiver.poll(0.05):
        if psutil.virtual_memory().available < MIN_AVAILABLE_BYTES:
            raise ProcessTerminatedError(f"killed: available memory fell below {MIN_AVAILABLE_BYTES / 1e9:.1f} GB")
        if time.monotonic() > deadline:
            raise ProcessTerminatedError(f"timed out after {timeout:g} s")


def _run_child(pickled_function: bytes, sender: Connection, environment: dict[str, str], max_bytes: int) -> None:
    os.setpgid(0, 0)
    os.environ.update(environment)  # The fork server's copy is from before the current job.
    if sys.platform == "linux":  # RLIMIT_AS would also count address space that allocators only reserve.
        resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
    os.dup2(2, 1)  # Standard output is reserved for the tables.
    warnings.simplefilter("ignore")
    with exit_stack:
        result = cloudpickle.loads(pickled_function)()
    sender.send(result)
