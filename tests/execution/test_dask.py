import os
import signal
import subprocess
import sys
import warnings
from collections import Counter
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.assertions import assert_same_fit

import betahat as bh
from betahat.execution.dask import connect_cluster
from betahat.execution.scan import Scan
from betahat.sources.chained import ChainedSource
from betahat.sources.opening import open_source

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        yield client


def build_table(row_count=3000):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(1, 9, row_count), rng.normal(size=row_count)
    g = np.sort(rng.choice(["a", "b", "c", "d"], row_count))[::-1]  # the baseline comes last
    y = 3 + x - z + (g == "b") + rng.normal(size=row_count)
    return pd.DataFrame(
        {"x": x, "z": z, "g": g, "store": rng.integers(0, 40, row_count), "w": rng.uniform(1, 2, row_count), "y": y}
    )


assert_equivalent = partial(assert_same_fit, rtol=1e-9, coef_rtol=1e-10, equal_attributes=["notes"])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ X * g", {"weights": "w", "vcov": "HC3"}),
        ("y ~ bs(x, df=5) + poly(z, 2) + bins(w, 3, quantile=True)", {"vcov": bh.HAC(5)}),
        ("y ~ x + g | store", {"vcov": bh.Cluster("store")}),
    ],
)
def test_a_cluster_gives_the_answer_in_memory(client, formula, options):
    data = build_table()
    fit, expected = bh.fit(formula, dd.from_pandas(data, 7), **options), bh.fit(formula, data, **options)
    assert_equivalent(fit, expected)
    assert_allclose(fit.residuals(), expected.residuals(), atol=1e-10)


def test_a_worker_that_dies_in_mid_fit_changes_no_bit(client, tmp_path):
    data, pid_file = build_table(), tmp_path / "killed"

    def read_partition(index, crash_index):
        if index == crash_index and not pid_file.exists():
            pid_file.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return data.iloc[250 * index : 250 * (index + 1)]

    fits = [
        bh.fit("y ~ x * g", dd.from_map(read_partition, range(12), crash_index=k, meta=data[:0])) for k in (None, 7)
    ]
    assert int(pid_file.read_text()) not in (os.getpid(), *client.run(os.getpid).values())
    assert fits[0].table().equals(fits[1].table())
    assert_equivalent(fits[1], bh.fit("y ~ x * g", data))


def test_rows_never_reach_the_client(client):
    def read_partition(seed):
        x = np.random.default_rng(seed).normal(size=50_000)
        return pd.DataFrame({"x": x, "y": x + np.sin(x * 99)})

    frame = dd.from_map(read_partition, range(6), meta={"x": "f8", "y": "f8"})
    with distributed.get_task_stream() as stream:
        assert bh.fit("y ~ x", frame, vcov="HC1").n == 300_000
    sums = [task["nbytes"] for task in stream.data if str(task["key"]).startswith(("map_partition", "combine_results"))]
    assert len(sums) >= 11 and max(sums) < 10_000


@pytest.mark.parametrize(("row", "partition"), [(7, 0), (1507, 3)])
def test_the_first_bad_row_is_named_with_its_partition(client, row, partition):
    data = build_table()
    data.loc[[row, 2900], "x"] = 0
    with pytest.raises(bh.BetahatError, match=rf"log\(x\) .* at row {row} \(row 7 of partition {partition}\)"):
        bh.fit("y ~ log(x)", dd.from_pandas(data, 6))


def test_predictions_stay_lazy(client):
    data = build_table().set_index(np.arange(3000) * 2)
    fit, frame = bh.fit("y ~ poly(x, 2) + g", data, weights="w"), dd.from_pandas(data, 4)
    assert isinstance(fit.predict(frame), dd.Series)
    joined = frame.assign(prediction=fit.predict(frame)).compute()
    assert_array_equal(joined["prediction"], fit.predict(data))
    assert_allclose(fit.interval(frame).compute(), fit.interval(data).to_numpy(), rtol=1e-13)
    with pytest.raises(bh.BetahatError, match="no column 'g'"):
        fit.predict(frame[["x"]])


def write_files(directory):
    data = build_table().assign(code=lambda data: data["store"].astype(str).where(data.index < 2990, "other"))
    for index in range(3):
        (directory / f"{index}.csv").write_text(data[1000 * index :][:1000].to_csv(index=False) + ",,,,,,\n")
    return str(directory / "*.csv")


def test_files_are_read_by_the_workers(cluster, tmp_path):
    files = write_files(tmp_path)
    with connect_cluster(bh.read(files), cluster.scheduler_address) as source:
        assert dask.delayed(os.getpid)().compute() != os.getpid()
        for formula in ("y ~ ns(x, df=3) + g", "y ~ x | code"):
            assert_equivalent(bh.fit(formula, source, vcov="HC1"), bh.fit(formula, files, vcov="HC1"))
    with (tmp_path / "1.csv").open("a") as file:
        file.write("0,0,a,1,1,1,1\n")
    with (
        connect_cluster(bh.read(files), cluster.scheduler_address) as source,
        pytest.raises(bh.BetahatError, match=r"line 1,?003 of .*1\.csv"),
    ):
        bh.fit("y ~ log(x)", source)


def test_error_attributes_arrive_from_the_workers(cluster, tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("x,y\n1,1\n2,3\n3,2\n,4\n")
    with connect_cluster(bh.read(path), cluster.scheduler_address) as source, pytest.raises(bh.BetahatError) as caught:
        bh.fit("y ~ x", source, missing="raise")
    assert (caught.value.column, caught.value.location) == ("x", "line 5 of data.csv")
    assert caught.value.remedy.options == [("missing", "drop")]


def test_the_command_line_takes_a_scheduler(cluster, tmp_path):
    command = [sys.executable, "-c", "from betahat.cli import main; main()", "fit", write_files(tmp_path), "y ~ x + g"]
    remote = subprocess.run([*command, "--scheduler", cluster.scheduler_address], capture_output=True, check=True)
    assert remote.stdout == subprocess.run(command, capture_output=True, check=True).stdout


def test_an_address_that_is_no_address(tmp_path):
    with (
        pytest.raises(bh.BetahatError, match="Cannot connect"),
        connect_cluster(bh.read(write_files(tmp_path)), "no://127.0.0.1"),
    ):
        pass
    assert dask.base.get_scheduler() is None


# The rest run on Dask's local threads.


def build_counting_frame(data, reads, partition_count=6):
    def read_partition(index):
        reads[index] += 1
        return data.iloc[index * len(data) // partition_count : (index + 1) * len(data) // partition_count]

    return dd.from_delayed(
        [dask.delayed(read_partition)(k) for k in range(partition_count)], meta=data[:0], verify_meta=False
    )


def test_a_default_fit_computes_each_partition_once():
    reads = Counter()
    fit = bh.fit("y ~ X + g", build_counting_frame(build_table(), reads))
    assert reads == dict.fromkeys(range(6), 1)
    fit.predict(build_counting_frame(build_table(), reads))
    assert reads == dict.fromkeys(range(6), 1)


def test_chunks_have_global_row_indices():
    def list_row_indices(chunk):
        return list(zip(chunk.start + np.arange(chunk.row_count), chunk.read_column("i"), strict=True))

    reads = Counter()
    source = open_source(build_counting_frame(pd.DataFrame({"i": np.arange(100)}), reads))
    for _ in range(2):
        assert Scan(source).map_reduce({"i": source.get_column_type("i")}, 1, list_row_indices) == [
            (i, i) for i in range(100)
        ]
    assert set(reads.values()) == {3}


def test_empty_partitions_missing_values_and_unknown_categories():
    data = build_table()
    data.loc[500:1200, "z"] = np.nan
    frame = dd.from_pandas(data, 10)
    frame = frame[frame["g"] != "d"].astype({"g": "category"})
    with warnings.catch_warnings(action="ignore", category=bh.BetahatWarning):
        assert_equivalent(bh.fit("y ~ z + g", frame), bh.fit("y ~ z + g", data[data["g"] != "d"]))
    with pytest.raises(bh.BetahatError, match="no usable rows"):
        bh.fit("y ~ x", frame[frame["x"] < 0])


def test_parquet_keeps_its_partitions_and_the_order_of_its_levels(tmp_path):
    data = build_table().astype({"g": pd.CategoricalDtype(["c", "a", "d", "b"])})
    dd.from_pandas(data, 12).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    assert len(open_source(frame).list_partitions(["x"])) == 12
    assert_equivalent(bh.fit("y ~ poly(x, 2) + g", frame, vcov="HC0"), bh.fit("y ~ poly(x, 2) + g", data, vcov="HC0"))


def test_a_partition_of_another_type_is_named():
    data = build_table()
    partition_count = [dask.delayed(partition) for partition in (data, data.assign(x=data["x"] > 3))]
    with pytest.raises(bh.BetahatError, match="'x' holds booleans in partition 1"):
        bh.fit("y ~ x", dd.from_delayed(partition_count, meta=data[:0], verify_meta=False))


def test_lazy_predictions_locate_rows_without_a_prediction():
    data = build_table()
    fit = bh.fit("y ~ g", data[data["g"] != "a"])
    with pytest.warns(bh.BetahatWarning, match="In partition 1: .*unseen level"):
        assert_array_equal(fit.predict(dd.from_pandas(data, 2)).compute().isna(), data["g"] == "a")


def test_updates_mix_dask_frames_with_others(client):
    data, fit = build_table(), partial(bh.fit, "y ~ x + g", vcov="HC2")
    assert_equivalent(fit(dd.from_pandas(data[:2000], 3)).update(data[2000:].rename(columns={"x": "X"})), fit(data))
    assert_equivalent(fit(data[:2000]).update(dd.from_pandas(data[2000:], 3)), fit(data))


def test_a_chain_of_local_and_dask_tables_numbers_its_rows_consecutively():
    def list_row_indices(chunk):
        return list(zip(chunk.start + np.arange(chunk.row_count), chunk.read_column("i"), strict=True))

    data = pd.DataFrame({"i": np.arange(100)})
    tables = data[:10], dd.from_pandas(data[10:70].rename(columns=str.upper), 4), data[:0], data[70:]
    source = ChainedSource(list(map(open_source, tables)))
    indices = Scan(source).map_reduce({"i": source.get_column_type("i")}, 1, list_row_indices)
    assert indices == [(i, i) for i in range(100)]
