"""Two classic data sets, shipped with the package. The CREDITS file beside them names their sources."""

from pathlib import Path

lazy import polars as pl

__all__ = ["diamonds", "iris"]

_DATA_DIRECTORY = Path(__file__).parent


def diamonds() -> pl.DataFrame:
    """Return the prices (US dollars), weights, grades and sizes (mm) of 53,940 diamonds.

    The grades are ordered as in ggplot2: cut from Fair to Ideal, color from D to J, clarity from I1 to IF.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> bh.datasets.diamonds().shape
    (53940, 10)
    """
    return _read_dataset("diamonds")


def iris() -> pl.DataFrame:
    """Return the lengths and widths (cm) of the sepals and petals of 150 irises of three species.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> bh.datasets.iris().columns
    ['sepal_length', 'sepal_width', 'petal_length', 'petal_width', 'species']
    """
    return _read_dataset("iris")


def _read_dataset(name: str) -> pl.DataFrame:
    return pl.read_parquet(_DATA_DIRECTORY / f"{name}.parquet", glob=False, hive_partitioning=False)
