"""Values are never paired with the wrong row: order-free results are right, and the others right or refused."""

import operator
import pickle
from functools import reduce

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx
from support.fits import ignore_warnings

import betahat as bh
from betahat.accumulation.row_order import RowOrder
from betahat.encoding.inputs import Inputs

pytestmark = ignore_warnings


def build_frame(row_count=600):
    rng = np.random.default_rng(0)
    x, key = rng.normal(size=row_count), np.arange(row_count)
    y = x + rng.normal(size=row_count) + 50 * (key == 7)
    return pd.DataFrame({"key": key, "x": x, "z": rng.normal(size=row_count), "firm": key % 30, "y": y})


@pytest.fixture
def frame():
    return build_frame()


class ShuffledChunks:
    def __init__(self, frame):
        self.frame, self.rng = frame, np.random.default_rng(1)

    def __iter__(self):
        shuffled = self.frame.sample(frac=1, random_state=self.rng)
        return iter([shuffled[:250], shuffled[250:]])


def shuffle_partition(partition):
    return partition.sample(frac=1)


UNORDERED_QUERIES = {
    "iterable": ShuffledChunks,
    "polars": lambda frame: pl.LazyFrame(frame).sort(pl.col("key").shuffle()),
    "duckdb": lambda frame: duckdb.connect().from_df(frame).order("random()"),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=2).map_partitions(shuffle_partition, meta=frame[:0]),
}


@pytest.fixture(params=UNORDERED_QUERIES)
def query(request, frame):
    return UNORDERED_QUERIES[request.param](frame)


def test_order_free_results_on_unordered_query(frame, query):
    fit, expected = bh.fit("y ~ x", query), bh.fit("y ~ x", frame)
    for vcov in ("HC3", bh.Cluster("firm")):
        assert fit.with_vcov(vcov).se["x"] == approx(expected.with_vcov(vcov).se["x"])
    unusual = fit.unusual(4)
    assert unusual["key", "z"].equals(expected.unusual(4)["key", "z"])
    assert unusual["row"].null_count() == 4
    checks = fit.check()
    assert checks["size"].is_nan().to_list() == [name == "serial correlation" for name in checks["check"]]
    assert "row 7" not in checks["finding"][-1]


def test_row_results_on_unordered_query_are_rejected(frame, query):
    fit = bh.fit("y ~ x", query)
    for compute in (fit.residuals, fit.fitted, fit.influence, lambda: bh.fit("y ~ x", frame).residuals(query)):
        with pytest.raises(bh.BetahatError, match="Sort the query"):
            compute()


def test_predictions_for_unordered_query_are_rejected(frame):
    with pytest.raises(bh.BetahatError, match="Sort the query"):
        bh.fit("y ~ x", frame).predict(UNORDERED_QUERIES["polars"](frame))


@pytest.mark.parametrize("kind", ["residuals", "fit", "qq"])
def test_plots_of_unordered_query_have_no_row_numbers(frame, kind):
    figure = bh.fit("y ~ x", ShuffledChunks(frame)).plot(kind)
    (row_numbers,) = (trace.customdata for trace in figure.data if trace.customdata is not None)
    assert np.isnan(row_numbers).all()


def test_sorted_query_is_accepted(frame):
    query, expected = UNORDERED_QUERIES["polars"](frame).sort("key"), bh.fit("y ~ x", frame, vcov=bh.HAC(3))
    fit = bh.fit("y ~ x", query, vcov=bh.HAC(3))
    assert fit.se["x"] == approx(expected.se["x"])
    assert fit.residuals() == approx(expected.residuals())
    assert fit.predict(query) == approx(expected.fitted())
    assert fit.unusual(1)["row"][0] == 7
    assert fit.residuals(query.reverse()) == approx(expected.residuals()[::-1])


def test_reordering_among_equal_responses_is_detected(frame):
    query = pl.LazyFrame(frame.assign(y=1.0 * (frame.y > 0))).sort("y", pl.col("key").shuffle())
    with pytest.raises(bh.BetahatError, match="order"):
        bh.fit("y ~ x", query).residuals()


@pytest.mark.parametrize("chunk_rows", [1, 777, 4096, 5000])
def test_fingerprint_ignores_chunking_and_detects_a_swap(chunk_rows):
    def compute_order(values):
        return RowOrder.from_inputs(Inputs(None, {"y": values}, len(values)), ["y"])

    values = np.random.default_rng(0).normal(1000, size=9000)
    chunks = np.split(values, range(chunk_rows, len(values), chunk_rows))
    expected = reduce(operator.add, map(compute_order, chunks))
    assert expected.matches(compute_order(values))
    values[[5, 4101]] = values[[4101, 5]]
    assert not expected.matches(compute_order(values))


@pytest.mark.parametrize("change", ["reflected residual", "move along the line", "cancelling predictors"])
def test_one_changed_row_with_the_same_rss_is_detected(frame, change):
    columns = {name: frame[name].to_numpy().copy() for name in "xzy"}
    fit = bh.fit("y ~ x + z", columns)
    steps = {
        "reflected residual": {"y": -2 * fit.residuals()[1]},
        "move along the line": {"x": 1, "y": fit.coef["x"]},
        "cancelling predictors": {"z": 1, "x": -fit.coef["z"] / fit.coef["x"]},
    }
    for name, step in steps[change].items():
        columns[name][1] += step
    with pytest.raises(bh.BetahatError, match="changed"):
        fit.with_vcov("HC1")


def test_cluster_column_is_read_from_the_current_frame(frame):
    fit = bh.fit("y ~ x", frame, vcov=bh.Cluster("firm"), weights=np.exp(frame.z))
    frame["firm"] = frame["block"] = frame.key // 4
    expected = bh.fit("y ~ x", frame, vcov=bh.Cluster("firm"), weights=np.exp(frame.z)).se["x"]
    assert [fit.with_vcov(bh.Cluster(name)).se["x"] for name in ("firm", "block")] == approx([expected] * 2)
    frame["y"] = frame.y.to_numpy()[::-1]
    with pytest.raises(bh.BetahatError, match="changed"):
        fit.with_vcov(bh.Cluster("block"))


@pytest.mark.parametrize(
    "wrap", [dict, pl.DataFrame, pa.table, pa.record_batch, lambda columns: pd.DataFrame(columns, copy=False)]
)
def test_generator_may_reuse_its_buffers(frame, wrap):
    def generate_chunks():
        buffers = {"x": np.empty(100), "y": np.empty(100)}
        for start in range(0, len(frame), 100):
            for name, buffer in buffers.items():
                buffer[:] = frame[name][start : start + 100]
            yield wrap(buffers)

    assert bh.fit("y ~ x", generate_chunks()).rss == approx(bh.fit("y ~ x", frame).rss)


def test_pandas_arguments_need_equal_indexes(frame):
    shuffled = frame.sort_values("x")
    for fit in (
        lambda: bh.fit_arrays(shuffled[["x"]], frame[["y"]]),
        lambda: bh.fit_arrays(frame.x.to_numpy(), frame.y, weights=shuffled.key),
        lambda: bh.fit("y ~ x", {"x": shuffled.x, "y": frame.y}),
        lambda: bh.fit_by("y ~ x", frame, "firm", freq=shuffled.key),
    ):
        with pytest.raises(bh.BetahatError, match="indexes"):
            fit()
    assert bh.fit_arrays(shuffled[["x"]], frame.y.reindex(shuffled.index)).rss == approx(bh.fit("y ~ x", frame).rss)


def test_index_levels_are_columns_outside_the_dot(frame):
    indexed, expected = frame.set_index(["firm", "key"]), bh.fit("y ~ x | firm", frame).rss
    for table in (indexed, [indexed[:300], indexed[300:]], dd.from_pandas(frame.set_index("firm"), npartitions=2)):
        assert bh.fit("y ~ x | firm", table).rss == approx(expected)
    assert list(bh.fit("y ~ .", indexed).coef) == ["Intercept", "x", "z"]
    assert bh.fit_arrays(indexed[["x"]], indexed.y).rank == 2


def test_unusual_rows_have_their_index_labels(frame):
    labelled = frame.set_axis([f"r{key}" for key in frame.key])
    assert bh.fit("y ~ x", labelled).unusual(1)["row", "index"].row(0) == (7, "r7")
    assert bh.fit_arrays(labelled[["x"]], labelled.y).unusual(1)["index"][0] == "r7"
    assert bh.fit("y ~ x", frame[5:]).unusual(1)["row", "index"].row(0) == (2, 7)
    assert bh.fit("y ~ x", frame.set_index(["firm", "key"])).unusual(1)["firm", "key"].row(0) == (7, 7)
    periods = frame.set_axis(pd.period_range("2020", periods=len(frame), freq="D"))
    assert bh.fit("y ~ x", periods).unusual(1)["index"][0] == "2020-01-08"
    assert "index" not in bh.fit("y ~ x", frame).unusual(1).columns


def test_records_are_rows(frame):
    frame["shop"] = np.array(["a", "b"])[frame.firm % 2]
    fit = bh.fit("y ~ x + shop + C(firm)", frame)
    for record in (frame.iloc[3], frame.iloc[3].to_dict()):
        assert fit.predict(record) == approx(fit.fitted()[3:4])
    assert fit.predict(frame.to_dict("records")) == approx(fit.fitted())


def test_duckdb_connection_is_usable_after_an_error():
    connection = duckdb.connect()
    with pytest.raises(bh.BetahatError) as error:
        bh.fit("y ~ log(x)", connection.sql("SELECT range x, range y FROM range(9000000)"))
    assert connection.sql("SELECT 1").fetchall() == [(1,)], error


def test_array_fit_matches_columns_by_name(frame):
    fit = bh.fit_arrays(frame[["x", "z"]], frame.y)
    swapped, expected = frame[["z", "x"]], fit.fitted()
    for model in (fit, pickle.loads(pickle.dumps(fit))):
        for X in (
            swapped,
            frame,
            pl.DataFrame(swapped),
            pa.table(swapped),
            dict(swapped),
            frame[["x", "z"]].to_numpy(),
        ):
            assert model.predict(X) == approx(expected)
        assert model.predict(swapped.to_dict("records")) == approx(expected)
        assert model.predict(swapped.iloc[0]) == approx(expected[:1])
        assert model.fitted((swapped, frame.y)) == approx(expected)
        assert model.update((swapped, frame.y)).coef["x0"] == approx(fit.coef["x0"])
    with pytest.raises(bh.BetahatError, match="lacks the columns 'z'"):
        fit.predict(frame[["x", "key"]])
    with pytest.raises(bh.BetahatError, match="indexes"):
        fit.update((swapped.sort_values("x"), frame.y))
    with pytest.raises(bh.BetahatError, match="columns of X"):
        bh.merge([fit, bh.fit_arrays(swapped, frame.y)])


def create_fit(origin, frame, directory):
    if origin == "file":
        frame.to_csv(directory / "rows.csv")
        return bh.fit("y ~ x", directory / "rows.csv")
    if origin == "stream":
        return bh.fit("y ~ x", iter([frame[:100], frame[100:]]))
    if origin == "updated":
        return create_fit("loaded", frame[:100], directory).update(frame[100:])
    fit = bh.fit("y ~ x", frame)
    if origin == "loaded":
        fit.save(directory / "model.json")
        return bh.load(directory / "model.json")
    return fit


@pytest.mark.parametrize("row_count", [600, 20_000])
@pytest.mark.parametrize("origin", ["frame", "file", "stream", "loaded", "updated"])
def test_serial_results_need_the_order_of_the_fit(origin, row_count, tmp_path):
    frame = build_frame(row_count)
    fit, swapped = create_fit(origin, frame, tmp_path), frame.iloc[[0, 2, 1, *range(3, row_count)]]
    assert fit.with_vcov(bh.HAC(2), frame).se["x"] == approx(bh.fit("y ~ x", frame, vcov=bh.HAC(2)).se["x"])
    with pytest.raises(bh.BetahatError, match="original order"):
        fit.with_vcov(bh.HAC(2), swapped)
    assert not fit.check(frame)["size"].is_nan().any()
    assert fit.check(swapped).filter(check="serial correlation")["size"].is_nan().all()
    assert fit.residuals(swapped)[1] == approx(fit.residuals(frame)[2])


def test_hac_on_unordered_query_is_rejected(query):
    with pytest.raises(bh.BetahatError, match="Sort the query"):
        bh.fit("y ~ x", query, vcov=bh.HAC(2))
