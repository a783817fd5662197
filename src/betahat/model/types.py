"""The types in public signatures."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
# A path, glob or list of paths; a frame, a dict of columns, records, a stream, or an iterable of frames.
type TableLike = Any


class DaskFrame(Protocol):
    """Structural, because where Dask is not installed its classes check as Any and would match every table."""

    def __dask_graph__(self) -> Any: ...

    @property
    def map_partitions(self) -> Callable[..., Any]: ...


class SparkFrame(Protocol):
    """Structural, like `DaskFrame`."""

    @property
    def mapInArrow(self) -> Callable[..., Any]: ...
