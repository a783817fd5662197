"""The result of a pass that has values for each row."""

import numpy as np

from betahat.execution.scan import Scan
from betahat.linalg.types import Array
from betahat.sources.source import Chunk, Source


class RowOutput:
    """Chunks write into one array if memory is shared and the row count is known. Otherwise they are concatenated."""

    def __init__(self, source: Source, shape: tuple[int, ...]) -> None:
        self.shape = shape
        row_count = source.row_count if Scan(source).executor.shares_memory else None
        self._array = None if row_count is None else np.empty((*shape, row_count))

    def write_chunk(self, chunk: Chunk, values: Array) -> list[Array]:
        """Return the arrays that remain to be concatenated."""
        if self._array is None:
            return [values]
        if chunk.row_count == self._array.shape[-1]:  # the only chunk needs no copy
            self._array = values
        else:
            self._array[..., chunk.start : chunk.start + chunk.row_count] = values
        return []

    def concatenate_chunks(self, arrays: list[Array]) -> Array:
        return np.concatenate([np.empty((*self.shape, 0)), *arrays], axis=-1) if self._array is None else self._array
