"""A seeded table with the model to fit to it. Each process loads its own copy, as the input type that it needs."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.storage import CategoricalCodes, Columns, read_columns, write_columns

DATA_DIRECTORY_VARIABLE = "BETAHAT_BENCHMARK_DATA"
# A longer file repeats one chunk, so that it is never in memory and its coefficients equal the chunk's.
MAX_FILE_CHUNK_ROWS = 2_000_000
# Enough to load the code that large jobs use, and too few to leave a heap that would hide the job's peak memory.
MAX_WARM_UP_ROWS = 1 << 16
MAX_WARM_UP_ELEMENTS = 1 << 21


def get_data_directory() -> Path:
    """Return the directory for generated tables, reference answers and tools' output files."""
    return Path(os.environ[DATA_DIRECTORY_VARIABLE])


def get_shared_directory() -> Path:
    """Return the directory of public data sets and generators, which is not part of the project."""
    return Path(os.environ.get("BETAHAT_SHARED", Path(__file__).parents[2] / "shared"))


@dataclass(frozen=True)
class Dataset:
    """`name` and `row_count` must identify the table, because they are its cache key.

    generate: returns the columns for a row count.
    derived: formula terms, each with a function that computes it from a column getter.
    crossed: (numeric, categorical) pairs that interact.
    terms: the right side of the formula, if it is not the sum of the other fields.
    """

    name: str
    generate: Callable[[int], Columns]
    row_count: int
    numeric: Sequence[str] = ()
    derived: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    categorical: Sequence[str] = ()
    crossed: Sequence[tuple[str, str]] = ()
    absorbed: Sequence[str] = ()
    terms: str | None = None
    response: str = "y"
    weights: str | None = None
    intercept: bool = True
    has_missing: bool = False

    def replace(self, **changes: Any) -> Dataset:
        return replace(self, **changes)

    def resize(self, row_count: int) -> Dataset:
        return replace(self, row_count=row_count)

    def scale_rows(self, scale: float) -> Dataset:
        min_row_count = min(self.row_count, max(2000, 2 * len(self.numeric)))
        return self.resize(max(min_row_count, round(self.row_count * scale)))

    @property
    def cache_key(self) -> str:
        return f"{self.name}-{self.row_count}"

    @property
    def warm_up_row_count(self) -> int:
        column_count = len(self.numeric) + 1
        # A smaller sample of a shuffled panel has only singletons, which the peers refuse.
        max_rows = max(MAX_WARM_UP_ROWS, self.row_count // 16 if self.absorbed else 0)
        return min(self.row_count, max_rows, max(2 * column_count, MAX_WARM_UP_ELEMENTS // column_count))

    @property
    def formula(self) -> str:
        terms = [*self.numeric, *self.derived, *self.categorical, *map(":".join, self.crossed)]
        right_side = ("" if self.intercept else "0 + ") + (self.terms or " + ".join(terms))
        return f"{self.response} ~ {right_side}" + (f" | {' + '.join(self.absorbed)}" if self.absorbed else "")

    @property
    def is_numeric_matrix(self) -> bool:
        """Whether the design matrix is the table's numeric columns, which a tool may then receive as an array."""
        return not (self.derived or self.categorical or self.has_missing)

    @cached_property
    def columns(self) -> Columns:
        if self.row_count <= MAX_WARM_UP_ROWS:
            return self.generate(self.row_count)
        return read_columns(self.store_columns())

    def store_columns(self) -> Path:
        """Return the table's directory, in the format of storage.py. Generate the table on first use."""
        directory = get_data_directory() / self.cache_key
        if not directory.exists():
            write_columns(self.generate(self.row_count), directory)
        return directory

    def build_regressors(self, get_column: Callable[[str], Any], build_dummies: Callable[[str], list]) -> list[Any]:
        """Return the design columns except the intercept, as arrays or Polars expressions, in R's order."""
        return [
            *map(get_column, self.numeric),
            *(compute(get_column) for compute in self.derived.values()),
            *(dummy for name in self.categorical for dummy in build_dummies(name)),
            *(get_column(numeric) * dummy for numeric, name in self.crossed for dummy in build_dummies(name)),
        ]

    def to_arrays(self, order: str = "F", rows: slice = slice(None)) -> tuple[np.ndarray, np.ndarray, Any]:
        """Return X, y and the weights of the rows without missing values."""

        def get_column(name: str) -> np.ndarray:
            return self.columns[name][rows]

        def build_dummies(name: str) -> list[np.ndarray]:
            codes, levels = self.columns[name]
            return [codes[rows] == code for code in range(1, len(levels))]

        X = np.asarray(np.stack(self.build_regressors(get_column, build_dummies)).T, order=order)
        y = get_column(self.response)
        weights = get_column(self.weights) if self.weights else None
        mask = ~np.isnan(X.sum(axis=1) + y + (0 if weights is None else weights)) if self.has_missing else slice(None)
        return X[mask], y[mask], None if weights is None else weights[mask]

    def to_polars(self, text_type: str = "enum") -> Any:
        """Return a frame whose categoricals have `text_type` "enum", "categorical" or "string"."""
        import polars as pl

        def build_series(values: Any) -> pl.Series:
            if not isinstance(values, CategoricalCodes):
                return pl.Series(values, nan_to_null=self.has_missing)
            dtype = {"enum": pl.Enum(values.levels), "categorical": pl.Categorical, "string": pl.String}[text_type]
            return pl.Series(values.levels, dtype=dtype).gather(values.codes)

        return pl.DataFrame({name: build_series(values) for name, values in self.columns.items()})

    def to_pandas(self, text_type: str = "category") -> Any:
        """Return a frame whose categoricals have `text_type` "category", "str" or "object"."""
        import pandas as pd

        def build_series(values: Any) -> Any:
            if not isinstance(values, CategoricalCodes):
                return values
            if text_type == "category":
                return pd.Categorical.from_codes(*values)
            return pd.Series(pd.array(values.levels, dtype=text_type).take(values.codes), dtype=text_type)

        return pd.DataFrame({name: build_series(values) for name, values in self.columns.items()})

    def to_arrow(self) -> Any:
        import pyarrow as pa

        def build_array(values: Any) -> Any:
            return pa.array(values.levels).take(values.codes) if isinstance(values, CategoricalCodes) else values

        return pa.table({name: build_array(values) for name, values in self.columns.items()})

    def get_file_chunk(self) -> Dataset:
        """Return the rows that a file repeats."""
        return self.resize(self.row_count // -(-self.row_count // MAX_FILE_CHUNK_ROWS))

    def to_file(self, file_format: str) -> str:
        """Return the path of the table as "csv" or "parquet"."""
        path = get_data_directory() / f"{self.cache_key}.{file_format}"
        if not path.exists():
            # In another process, because the heap left by writing would hide a tool's peak memory.
            from joblib.externals.loky import ProcessPoolExecutor

            with ProcessPoolExecutor(1) as pool:
                pool.submit(self.replace()._write_file, file_format, path).result()
        return str(path)

    def _write_file(self, file_format: str, path: Path) -> None:
        import polars as pl

        chunk, temporary_path = self.get_file_chunk(), path.with_name(f"{path.name}.tmp")
        table = pl.concat([chunk.to_polars("string").lazy()] * (self.row_count // chunk.row_count))
        getattr(table, f"sink_{file_format}")(temporary_path)
        temporary_path.rename(path)
