"""A progress bar for long passes, on standard error."""

import sys
from collections.abc import Generator, Iterator
from time import monotonic

lazy from tqdm import tqdm

from betahat.sources.source import Chunk

_DELAY_SECONDS = 1.5


def report_progress(chunks: Iterator[Chunk], row_count: int | None, enabled: bool | None) -> Generator[Chunk]:
    """Yield `chunks` unchanged. If `enabled` is None, a bar appears only on a terminal, and only after a delay."""
    rows_read = 0
    if not enabled:
        is_terminal = enabled is None and sys.stderr is not None and sys.stderr.isatty()
        deadline = monotonic() + _DELAY_SECONDS
        for chunk in chunks:
            yield chunk
            rows_read += chunk.row_count
            if is_terminal and monotonic() > deadline:
                break
        else:
            return
    with tqdm(total=row_count, initial=rows_read, unit=" rows", unit_scale=True, leave=False) as bar:
        for chunk in chunks:
            yield chunk
            bar.update(chunk.row_count)
