"""The tables that jobs use."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from benchmarks.data import Dataset
from benchmarks.storage import CategoricalCodes, Columns

SWEEP_ROW_COUNTS = {"100": 100, "100k": 100_000, "10M": 10_000_000}


def _create_rng(seed: int = 0) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(seed))


def _generate_linear(column_count: int, row_count: int, noise: float = 1, spread: float | None = None) -> Columns:
    """Columns between 1 and 2. With `spread`, their pairwise differences are at most `spread`."""
    rng = _create_rng()
    X = rng.random((column_count, row_count))
    if spread:
        X[1:] *= spread
        X[1:] += X[0]
    X += 1
    y = 3 + np.linspace(1, 2, column_count) @ X + noise * (rng.random(row_count) - 0.5)
    return {f"x{i}": x for i, x in enumerate(X)} | {"y": y}


def build_numeric(row_count: int, column_count: int) -> Dataset:
    return Dataset(
        f"numeric{column_count}",
        partial(_generate_linear, column_count),
        row_count,
        [f"x{i}" for i in range(column_count)],
    )


def build_ill_conditioned(row_count: int, column_count: int) -> Dataset:
    """The centred columns' condition number is about 1e7."""
    return build_numeric(row_count, column_count).replace(
        name=f"ill{column_count}", generate=partial(_generate_linear, column_count, spread=1e-6)
    )


def build_near_perfect(row_count: int, column_count: int) -> Dataset:
    return build_numeric(row_count, column_count).replace(
        name=f"perfect{column_count}", generate=partial(_generate_linear, column_count, noise=1e-7)
    )


def _extend_dataset(
    data: Dataset, name: str, generate_changes: Callable[[Columns, int], Columns], **model: object
) -> Dataset:
    def generate_columns(row_count: int) -> Columns:
        columns = data.generate(row_count)
        return columns | generate_changes(columns, row_count)

    return data.replace(name=f"{data.name}-{name}", generate=generate_columns, **model)


def cast_to_float32(data: Dataset) -> Dataset:
    return _extend_dataset(
        data, "float32", lambda columns, _: {name: x.astype("float32") for name, x in columns.items()}
    )


def add_weights(data: Dataset) -> Dataset:
    return _extend_dataset(
        data, "weights", lambda _, row_count: {"w": 0.5 + _create_rng(1).random(row_count)}, weights="w"
    )


def add_missing_values(data: Dataset) -> Dataset:
    """Set 2% of each column's values to NaN."""

    def generate_changes(columns: Columns, row_count: int) -> Columns:
        rng = _create_rng(2)
        return {name: np.where(rng.random(row_count) < 0.02, np.nan, x) for name, x in columns.items()}

    return _extend_dataset(data, "missing", generate_changes, has_missing=True)


def add_aliased_column(data: Dataset) -> Dataset:
    """The last column is twice the first."""
    return _extend_dataset(
        data, "alias", lambda columns, _: {"twice": 2 * columns["x0"]}, numeric=[*data.numeric, "twice"]
    )


def add_second_response(data: Dataset) -> Dataset:
    return _extend_dataset(data, "y2", lambda columns, _: {"y2": columns["y"] * columns["x0"]})


def add_groups(data: Dataset, name: str, count_groups: Callable[[int], int], is_categorical: bool = False) -> Dataset:
    """Add a column that assigns rows at random to count_groups(row_count) groups, each with its own effect."""

    def generate_changes(columns: Columns, row_count: int) -> Columns:
        group_count, rng = count_groups(row_count), _create_rng(sum(name.encode()))
        codes = rng.permutation(row_count) % group_count
        labels = (
            CategoricalCodes(codes.astype("int32"), [f"{name}{i:07}" for i in range(group_count)])
            if is_categorical
            else codes
        )
        return {name: labels, "y": columns["y"] + rng.random(group_count)[codes]}

    return _extend_dataset(data, f"{name}{count_groups(data.row_count)}", generate_changes)


def build_stores(row_count: int, rows_per_store: int = 40) -> Dataset:
    return add_groups(build_numeric(row_count, 3), "store", lambda row_count: max(2, row_count // rows_per_store))


def build_curve(row_count: int, terms: str) -> Dataset:
    def generate_columns(row_count: int) -> Columns:
        rng = _create_rng()
        x = rng.uniform(-1, 1, row_count)
        return {"x": x, "y": np.sin(4 * x) + rng.random(row_count)}

    return Dataset("curve", generate_columns, row_count, ["x"], terms=terms)


def _generate_diamonds(names: Sequence[str], row_count: int) -> Columns:
    import betahat as bh

    table = bh.datasets.diamonds()
    row_indices = _create_rng().permutation(max(row_count, table.height))[:row_count] % table.height

    def sample_column(name: str) -> object:
        if table[name].dtype.is_numeric():
            return table[name].to_numpy()[row_indices]
        levels, codes = np.unique(table[name].to_numpy().astype(str), return_inverse=True)
        return CategoricalCodes(codes.astype("int8")[row_indices], levels.tolist())

    return {name: sample_column(name) for name in names}


def build_diamonds(row_count: int, unused: Sequence[str] = ()) -> Dataset:
    """The diamonds, repeated and shuffled, with the columns of the model and any unused ones."""
    numeric, categorical = ["carat", "depth", "table"], ["cut", "color", "clarity"]
    generate_columns = partial(_generate_diamonds, ["price", *numeric, *categorical, *unused])
    return Dataset(
        "diamonds" + "".join(unused), generate_columns, row_count, numeric, categorical=categorical, response="price"
    )


def build_categorical(row_count: int, column_count: int, level_count: int) -> Dataset:
    """Independent categoricals g0, g1, ..., with additive effects."""
    names, levels = [f"g{i}" for i in range(column_count)], [f"level{i:04}" for i in range(level_count)]

    def generate_columns(row_count: int) -> Columns:
        rng = _create_rng()
        codes = rng.integers(level_count, size=(column_count, row_count), dtype="int32")
        y = rng.random(column_count) @ codes + rng.random(row_count)
        return {name: CategoricalCodes(values, levels) for name, values in zip(names, codes, strict=True)} | {"y": y}

    return Dataset(f"categorical{column_count}x{level_count}", generate_columns, row_count, categorical=names)


def materialize_derived(data: Dataset) -> Dataset:
    """Store the derived terms as numeric columns, for a tool that has no formulas."""

    def generate_changes(columns: Columns, row_count: int) -> Columns:
        return {term: compute(columns.get) for term, compute in data.derived.items()}

    return _extend_dataset(data, "derived", generate_changes, numeric=[*data.numeric, *data.derived], derived={})
