"""Every way of coding strings gives distinct levels, and each row its own text."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from betahat.sources.stored import wrap_column

LEVELS = {
    "short": ["", "a", "a\0b", "é", "abcdefgh", "abcdefghi", "abcdefghijklmno", "abcdefghijklmnp"],
    "long": ["a", "abcdefghijklmnop", "abcdefghijklmnoq", "a" * 40 + "b", "a" * 40 + "c"],
    **{f"{count} levels": [str(index) for index in range(count)] for count in (255, 256, 257)},
}
CONVERTERS = {
    "NumPy": np.array,
    "strided objects": lambda texts: np.array(texts, object).repeat(2)[::2],
    "pandas": lambda texts: pd.Series(texts, dtype="str"),
    "Arrow": pa.array,
    "Arrow chunks": lambda texts: pa.chunked_array([texts[:1500], texts[1500:]]),
    "Polars": pl.Series,
    "Polars chunks": lambda texts: pl.concat([pl.Series(texts[:1500]), pl.Series(texts[1500:])], rechunk=False),
    "Polars gathered": lambda texts: pl.Series(texts[:100]).gather(np.arange(len(texts)) % 100),
    "Polars categorical": lambda texts: pl.Series(texts, dtype=pl.Categorical),
}


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
@pytest.mark.parametrize("levels", LEVELS.values(), ids=LEVELS)
def test_codes_restore_the_strings(levels, convert):
    column = convert([levels[index] for index in np.random.default_rng(0).integers(len(levels), size=5000)])
    expected = (column.to_pylist() if hasattr(column, "to_pylist") else list(column))[7:]
    categorical = wrap_column("g", column).read_slice(7, 5000)
    assert categorical.levels[categorical.codes].tolist() == expected
    assert sorted(categorical.levels) == sorted(set(expected))
