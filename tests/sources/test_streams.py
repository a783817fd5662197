import tracemalloc
from functools import partial

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support.assertions import assert_same_fit
from support.fits import ignore_warnings

import betahat as bh
from betahat.sources import streams


def build_table(row_count=900):
    rng = np.random.default_rng(3)
    x, g = rng.uniform(1, 9, row_count), np.sort(rng.choice(["a", "b", "c"], row_count))[::-1]
    return pl.DataFrame(
        {"x": x, "g": g, "k": rng.integers(0, 4, row_count), "y": x + (g == "b") + rng.normal(size=row_count)}
    )


assert_equivalent = partial(assert_same_fit, rtol=1e-10, coef_rtol=1e-11, equal_attributes=["notes"])


def build_relation(data):
    return pytest.importorskip("duckdb").from_arrow(data.to_arrow())


@pytest.mark.parametrize("convert", [pl.DataFrame.lazy, build_relation, lambda data: list(data.iter_slices(77))])
def test_tables_that_can_be_read_again_give_the_answer_in_memory(convert):
    formula, data = "y ~ bs(x, df=6) + bins(y - x, 3, quantile=True) + g", build_table()
    fit, expected = bh.fit(formula, convert(data), vcov=bh.HAC(2)), bh.fit(formula, data, vcov=bh.HAC(2))
    assert_equivalent(fit, expected)
    assert_allclose(fit.residuals(), expected.residuals(), atol=1e-12)


def test_a_relation_keeps_the_order_of_an_enum():
    query = build_relation(build_table()).project("y, g::ENUM('b', 'c', 'a') AS g")
    assert list(bh.fit("y ~ g", query).coef) == ["Intercept", "g[c]", "g[a]"]


def test_only_the_columns_in_use_are_computed():
    broken = build_table().lazy().with_columns(unused=pl.col("g").cast(pl.Int8))
    assert_equivalent(bh.fit("y ~ x", broken), bh.fit("y ~ x", build_table()))
    assert_equivalent(
        bh.fit("y ~ x", build_relation(build_table()).project("x, y, g::INT AS g")), bh.fit("y ~ x", build_table())
    )


@pytest.mark.parametrize("convert", [lambda data: data.iter_slices(50), lambda data: data.to_arrow().to_reader(50)])
def test_one_pass_is_enough_for_late_levels_and_ill_conditioned_columns(convert):
    data = build_table().with_columns(t=1.75e9 + pl.int_range(900), near=pl.col("x") + 1e-8 * pl.col("x").sin())
    formula = "y ~ t + x + near + g + C(k)"
    with pytest.warns(bh.BetahatWarning, match="collinear"):
        streamed = bh.fit(formula, convert(data))
    with pytest.warns(bh.BetahatWarning, match="collinear"):
        expected = bh.fit(formula, data)
    assert_equivalent(streamed, expected)


def test_a_second_pass_over_a_stream_is_rejected_with_a_remedy():
    with pytest.raises(bh.BetahatError, match="explicit knots"):
        bh.fit("y ~ bs(x, df=5)", build_table().iter_slices(50))
    with pytest.raises(bh.BetahatError, match="only once"):
        bh.fit("y ~ x", build_table().iter_slices(50)).residuals()


@ignore_warnings
@pytest.mark.parametrize("wrap_chunks", [iter, list])
@pytest.mark.parametrize(
    "first",
    [
        {},
        {"x": [], "g": [], "y": []},
        {"x": [None], "g": [None], "y": [1]},
        {"x": [2], "g": [np.nan], "y": [1]},
        pl.DataFrame({"x": [None], "g": ["a"], "y": [1]}, schema_overrides={"x": pl.String}),
        {"x": [1, 2], "g": ["c", "a"], "y": [3, 4]},
    ],
)
def test_the_first_chunk_need_not_determine_the_types(first, wrap_chunks):
    rest = build_table().drop("k")
    concatenated = {name: [*(first[name] if len(first) else []), *rest[name]] for name in rest.columns}
    assert_equivalent(bh.fit("y ~ x + g", wrap_chunks([first, rest])), bh.fit("y ~ x + g", concatenated))
    assert bh.fit("y ~ x + g", wrap_chunks([rest, first])).n == bh.fit("y ~ x + g", concatenated).n


def test_labels_may_begin_as_text_and_go_on_as_numbers():
    chunks = [{"g": ["a", "1", "a"], "y": [1, 2, 4]}, {"g": [1, 2, 2], "y": [3, 7, 9]}]
    concatenated = {name: chunks[0][name] + chunks[1][name] for name in "gy"}
    assert_equivalent(bh.fit("y ~ C(g)", iter(chunks)), bh.fit("y ~ C(g)", concatenated))


@pytest.mark.parametrize(
    ("later", "message"),
    [
        ({"x": ["1", "n/a"], "y": [1, 2]}, "'x' holds text in partition 1 of the data, but numbers"),
        ({"x": [True, False], "y": [1, 2]}, "booleans"),
        ({"x": np.array(["2025-01-01"], "datetime64[D]"), "y": [1]}, "dates"),
        ({"y": [1]}, "no column 'x' in partition 1"),
    ],
)
def test_a_change_of_type_is_an_error(later, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit("y ~ x", iter([build_table(), later]))


def test_looking_ahead_is_bounded(monkeypatch):
    monkeypatch.setattr(streams, "_LOOKAHEAD_ROWS", 3)
    with pytest.raises(bh.BetahatError, match="'g' holds text in partition 5"):
        bh.fit("y ~ g", iter([{"g": [np.nan], "y": [1]}] * 5 + [build_table()]))


def test_chunks_with_different_categories():
    chunks = (chunk.to_pandas().astype({"g": "category"}) for chunk in build_table().iter_slices(100))
    assert_equivalent(bh.fit("y ~ g", chunks), bh.fit("y ~ g", build_table()))


def test_a_generator_may_reuse_its_arrays():
    def iter_reused_buffers():
        buffers = {"x": np.empty(100), "y": np.empty(100)}
        for chunk in build_table().iter_slices(100):
            buffers["x"][:], buffers["y"][:] = chunk["x"], chunk["y"]
            yield buffers

    assert_equivalent(bh.fit("y ~ x", iter_reused_buffers()), bh.fit("y ~ x", build_table()))


def test_an_iterable_that_hides_a_stream_loses_no_rows():
    class Feed:
        def __init__(self):
            self.chunks = build_table().iter_slices(100)

        def __iter__(self):
            yield from self.chunks

    assert_equivalent(bh.fit("y ~ x", Feed()), bh.fit("y ~ x", build_table()))
    with pytest.raises(bh.BetahatError, match="900 rows when first read"):
        bh.fit("y ~ poly(x, 2)", Feed())


def test_memory_does_not_grow_with_the_stream():
    def measure_peak_memory(chunk_count):
        rng = np.random.default_rng(0)
        tracemalloc.start()
        bh.fit("y ~ x", ({"x": rng.random(20_000), "y": rng.random(20_000)} for _ in range(chunk_count)), threads=1)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_memory(100) < 1.5 * measure_peak_memory(10)
