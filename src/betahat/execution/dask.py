"""Tables that Dask's workers read: Dask frames, and files on a cluster."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

lazy import dask
lazy import pandas as pd
lazy from dask import delayed

from betahat.errors import BetahatError, import_extra
from betahat.execution.partitions import Partition, PartitionedSource, PartitionJob, PartitionResult, label_errors
from betahat.execution.scan import reduce_pairwise
from betahat.sources.memory import open_pandas
from betahat.sources.source import Chunk, ColumnKind, ColumnType, PartitionFunction, Source
from betahat.sources.streams import drop_sorted_order, renumber_chunks
lazy from betahat.sources.files import FileSource


class DaskSource(PartitionedSource):
    @abstractmethod
    def list_partitions(self, names: list[str]) -> list[Any]:
        """Return each `Partition`, possibly delayed, in row order and with at least these columns."""

    def run_job(self, job: PartitionJob, starts: Iterable[int | None]) -> PartitionResult:
        # As a separate task, the job is sent to each worker only once.
        job_task = delayed(job, traverse=False)
        results = (
            delayed(PartitionJob.map_partition)(job_task, partition, start)
            for partition, start in zip(self.list_partitions(list(job.columns)), starts, strict=False)
        )
        result: Any = reduce_pairwise(results, partial(delayed(PartitionJob.combine_results), job_task))
        return result.compute()

    def iter_chunks(self, columns: Mapping[str, ColumnKind], max_rows: int) -> Iterator[Chunk]:
        """Fetch one partition at a time. A scan does not call this: it sends its function to the workers."""
        sources = (dask.compute(partition)[0].source for partition in self.list_partitions(list(columns)))
        return renumber_chunks(chunk for source in sources for chunk in source.iter_chunks(columns, max_rows))


class DaskFrameSource(DaskSource):
    has_stable_order = False
    maps_lazily = True

    def __init__(self, frame: Any) -> None:
        self._original, self._frame, self._schema = frame, frame.copy(), open_pandas(frame._meta)
        self.names, self.row_labels = self._schema.names, self._schema.row_labels
        self._keys = {str(key): key for key in frame.columns}
        self._types: dict[str, ColumnType] = {}

    def _select_columns(self, names: Iterable[str]) -> Any:
        """The index is part of every selection."""
        keys = [self._keys[name] for name in dict.fromkeys(names) if name in self._keys]
        return self._frame[keys or list(self._keys.values())[:1]]

    def reopen(self) -> Source:
        return DaskFrameSource(self._original)

    def get_column_type(self, name: str) -> ColumnType:
        if name not in self._types:
            self._types[name] = self._infer_column_type(name)
        return self._types[name]

    def _infer_column_type(self, name: str) -> ColumnType:
        series = self._frame[self._keys[name]] if name in self._keys else self._frame.index.to_series()
        if series.dtype == object:
            return ColumnType("text")
        if series.dtype == "category" and not series.cat.known:
            # The level order determines the baseline, and only a computed partition has it.
            return drop_sorted_order(self.list_partitions([name])[0].source.get_column_type(name).compute())
        return self._schema.get_column_type(name)

    def list_partitions(self, names: list[str]) -> list[Any]:
        # Dask's full optimisation would merge partitions, differently for each selection of columns.
        frames = self._select_columns(names).simplify().to_delayed(optimize_graph=False)
        kinds = {name: self._types[name].kind for name in names if name in self._types}
        return [
            delayed(Partition)(delayed(open_pandas)(frame), f"partition {index}", kinds)
            for index, frame in enumerate(frames)
        ]

    def map_partitions(self, function: PartitionFunction, names: Sequence[str], output_names: Sequence[str]) -> Any:
        """Return a Dask Series, or a frame for several outputs, with the index and the partitions of this frame."""
        meta = (output_names[0], "f8") if len(output_names) == 1 else dict.fromkeys(output_names, "f8")
        return self._select_columns(names).map_partitions(_FrameMapper(function, output_names), meta=meta)


class _FrameMapper:
    def __init__(self, function: PartitionFunction, output_names: Sequence[str]) -> None:
        self._function, self._output_names = function, list(output_names)

    def __call__(self, frame: Any, partition_info: Any = None) -> Any:
        label = f"partition {partition_info['number']}"
        with label_errors(label):
            values = self._function(open_pandas(frame), label)
        output = pd.DataFrame(values.T, frame.index, self._output_names)
        return output.iloc[:, 0] if len(self._output_names) == 1 else output


class DaskFileSource(DaskSource):
    """Each file is a partition. Names and types are inferred in this process, from the first rows."""

    def __init__(self, files: FileSource) -> None:
        self._files, self.names, self.row_labels = files, files.names, files.row_labels
        self.row_count, self.typed = files.row_count, files.typed

    def resolve_name(self, name: str) -> str:
        return self._files.resolve_name(name)

    def get_column_type(self, name: str) -> ColumnType:
        return self._files.get_column_type(name)

    def list_partitions(self, names: list[str]) -> list[Any]:
        return list(map(Partition, self._files.split_files()))

    def compute_fingerprint(self) -> Hashable:
        return self._files.compute_fingerprint()


@contextmanager
def connect_cluster(source: FileSource, address: str) -> Iterator[Source]:
    """Connect to a Dask scheduler, and yield a source whose files its workers read under the same paths."""
    distributed = import_extra("distributed", "dask")
    try:
        # As the default, a client that fails to connect would still receive all later tasks.
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BetahatError(
            f"Cannot connect to a Dask scheduler at {address}: {str(error).rstrip('.')}.",
            "Pass the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786.",
        ) from error
    with client, import_extra("dask", "dask").config.set(scheduler=client):
        yield DaskFileSource(source)
