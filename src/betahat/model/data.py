"""A fit's reference to its training rows, and the opening of other rows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from betahat.accumulation.panel.source import add_shifted_columns
from betahat.accumulation.row_order import RowOrder
from betahat.encoding.design import Design
from betahat.errors import BetahatError, format_list
from betahat.estimation.estimate import Estimate
from betahat.execution.scan import Scan
from betahat.sources.memory import MemorySource
from betahat.sources.opening import get_column_names, open_arrays, open_source
from betahat.sources.source import Source
lazy from betahat.inference.training import CHANGED_DATA_MESSAGE, TrainingRows
lazy from betahat.sources.chained import ChainedSource

_VECTOR_NAMES = ("y", "weights", "freq")


@dataclass(frozen=True)
class DataReference:
    """The training table as it was at the fit, or nothing for a fit that was loaded."""

    scan: Scan | None = None
    fingerprint: Any = None

    @staticmethod
    def from_scan(scan: Scan) -> DataReference:
        return DataReference(scan, scan.source.compute_fingerprint())

    @staticmethod
    def from_references(references: Sequence[DataReference]) -> DataReference:
        """Refer to all these tables in order, or to nothing if any of them cannot be read again."""
        entries: list[tuple[Source, Any]] = []
        for reference in references:
            if (scan := reference.scan) is None or scan.source.single_pass:
                return DataReference()
            # One flat chain, however many updates there have been.
            if isinstance(scan.source, ChainedSource):
                entries += zip(scan.source.parts, reference.fingerprint, strict=True)
            else:
                entries.append((scan.source, reference.fingerprint))
        sources, fingerprints = zip(*entries, strict=True)
        return DataReference(scan and replace(scan, source=ChainedSource(sources)), fingerprints)

    def is_available(self) -> bool:
        """Return whether the rows can be read again, and their fingerprint is unchanged."""
        try:
            return (
                self.scan is not None
                and not self.scan.source.single_pass
                and self.scan.source.compute_fingerprint() == self.fingerprint
            )
        except BetahatError:  # a file has been removed
            return False

    def get_available_scan(self) -> Scan | None:
        return self.scan if self.is_available() else None

    def find_order(self, estimate: Estimate) -> RowOrder | None:
        """Return the order of the training rows. A fit of a large in-memory table defers computing it."""
        order = estimate.equations.sums.order
        if order is None and self.scan is not None and self.scan.source.in_memory:
            with suppress(BetahatError):  # the table has changed
                return self.open_training_rows(estimate).measure_order()
        return order

    def open_scan(self, design: Design, data: Any, responses: bool = False) -> Scan:
        """Return a scan of `data` with the thread and progress settings of the training scan.

        It has the lags that predictions need or, if `responses`, all that the fit used.
        """
        source = open_rows(design, data)
        scan = Scan(source) if self.scan is None else replace(self.scan, source=source)
        names = design.types if responses else design.predictor_types
        return add_shifted_columns(scan, [design.structure.formula], design.options, names)

    def open_training_rows(self, estimate: Estimate, data: Any = None) -> TrainingRows:
        if data is not None:
            original = self.get_available_scan()
            scan = self.open_scan(estimate.design, data, responses=True)
            return TrainingRows(estimate, scan, is_substitute=True, original=original)
        if self.scan is None:
            raise BetahatError("This needs the training rows, which this fit does not hold. Give them as data=.")
        if self.scan.source.compute_fingerprint() != self.fingerprint:
            raise BetahatError(CHANGED_DATA_MESSAGE)
        return TrainingRows(estimate, self.scan, may_be_stale=True)


def open_rows(design: Design, data: Any) -> Source:
    """Open a table. A fit of arrays also takes a matrix X, or a tuple (X, y[, weights[, freq]])."""
    if not design.options.positional or isinstance(data, Source | str):
        return open_source(data)
    if selected := _select_by_name(design.options.column_names, data):
        return selected
    if isinstance(data, dict):
        return open_source(data)
    predictors = design.structure.dot
    is_array_tuple = isinstance(data, tuple) and len(data) in (2, 3, 4) and hasattr(data[0], "shape")
    has_predictors = set(predictors) <= set(map(str, getattr(data, "columns", ())))
    if not is_array_tuple and (has_predictors or not (hasattr(data, "shape") or isinstance(data, list | tuple))):
        return open_source(data)
    X, *vectors = data if is_array_tuple else (data,)
    _check_column_names(design.options.column_names, get_column_names(X))
    source = open_arrays(X, **dict(zip(_VECTOR_NAMES, vectors, strict=False)))
    if (column_count := sum(name.startswith("x") for name in source.names)) != len(predictors):
        raise BetahatError(
            f"X must have {len(predictors)} columns, as in the fit, not {column_count}. One row has the shape (1, p)."
        )
    return source


def _select_by_name(names: tuple[str, ...], data: Any) -> Source | None:
    """Return the columns of X that have the fit's names as x0, x1, ..., or None if X does not have them all."""
    X, *vectors = data if isinstance(data, tuple) and len(data) in (2, 3, 4) else (data,)
    first = X[0] if isinstance(X, list) and X else X  # a list may hold records
    keys = first.keys() if isinstance(first, Mapping) or hasattr(first, "iloc") else ()
    if not names or not set(names) <= {*map(str, keys), *get_column_names(X)}:
        return None
    table = open_source(X) if getattr(X, "ndim", 2) == 2 else open_source(X.to_dict())
    if not isinstance(table, MemorySource):
        raise BetahatError("A fit of arrays needs X in memory. Collect it into a frame, or fit with a formula.")
    columns = {name: table.get_raw_column(name) for name in _VECTOR_NAMES if name in table.names and name not in names}
    return open_arrays(table, names, **columns | dict(zip(_VECTOR_NAMES, vectors, strict=False)))


def _check_column_names(expected: tuple[str, ...], actual: tuple[str, ...]) -> None:
    """Generated names, such as 0 or column_0, are matched by position."""
    if all(any(not name.removeprefix("column_").isdigit() for name in names) for names in (expected, actual)):
        missing = format_list(repr(name) for name in expected if name not in actual)
        raise BetahatError(
            f"X lacks the columns {missing} that the model was fitted to. Rename its columns, or pass X.to_numpy() "
            "to match them by position."
        )
