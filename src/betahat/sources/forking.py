"""A forked child inherits Polars' thread pools without their threads, so a query there would wait forever."""

import os
import sys
from contextlib import suppress

from betahat.errors import BetahatError

_WORKER_NAME_PREFIXES = (b"polars-0", b"async-executor")
_parent_has_workers = _workers_are_lost = False


def check_polars_workers() -> None:
    if _workers_are_lost:
        raise BetahatError(
            "This process was forked after Polars started its threads, so reading a file or a Polars table would "
            "deadlock.",
            "Start workers with multiprocessing.get_context('spawn') or 'forkserver', or use threads.",
        )


def _has_polars_workers() -> bool:
    """Polars starts its workers on first use. Only Linux lists threads, so elsewhere the import counts as use."""
    if sys.platform != "linux":
        return True
    # A thread may exit between the listing and the read.
    with suppress(OSError), os.scandir("/proc/self/task") as threads:
        for thread in threads:
            with suppress(OSError), open(f"{thread.path}/comm", "rb") as name:
                if name.read().startswith(_WORKER_NAME_PREFIXES):
                    return True
    return False


def _record_workers() -> None:
    global _parent_has_workers
    _parent_has_workers = "polars" in sys.modules and _has_polars_workers()


def _mark_workers_lost() -> None:
    global _workers_are_lost
    _workers_are_lost |= _parent_has_workers


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_record_workers, after_in_child=_mark_workers_lost)
