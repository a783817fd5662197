import numpy as np
import pandas as pd
import polars as pl
import pytest

import betahat as bh
from betahat.encoding.design_cache import get_design
from betahat.options import build_options
from betahat.sources.opening import open_source

Y, X = [1.0, 3.0, 2.0, 7.0, 5.0, 9.0], [1, 2, 1, 3, 2, 3]


@pytest.mark.parametrize("build_table", [pd.DataFrame, pl.DataFrame])
def test_tables_with_one_schema_share_a_design(build_table):
    first, second = (
        get_design("y ~ x + g", open_source(build_table({"y": Y, "x": X, "g": list(text)})), build_options())
        for text in ("aabbcc", "uvuvuv")
    )
    assert first is second


def test_design_follows_the_column_types_and_names():
    def list_names(**columns):
        return list(bh.fit("y ~ .", pd.DataFrame({"y": Y, **columns})).coef)[1:]

    for _ in range(2):
        assert list_names(x=X) == ["x"]
        assert list_names(x=list("abacbc")) == ["x[b]", "x[c]"]
        assert list_names(x=pd.Categorical(list("abacbc"), list("cba"))) == ["x[b]", "x[a]"]
        assert list_names(z=X) == ["z"]


def test_design_follows_the_options():
    table = {"y": np.array(Y), "x": np.array(X)}
    assert [bh.fit("y ~ x", table, freq=freq).n for freq in (None, "x", None)] == [6, 12, 6]
    bh.fit("y ~ x", table, ridge=1)
    with pytest.raises(bh.BetahatError, match="ridge"):
        bh.fit("y ~ x", table, ridge=True)


def test_transform_state_is_not_shared():
    for shift in (0, 10):
        fit = bh.fit("y ~ center(x)", {"y": np.array(Y), "x": np.array(X) + shift})
        assert fit.coef["Intercept"] == pytest.approx(np.mean(Y))
