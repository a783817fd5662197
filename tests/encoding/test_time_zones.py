"""Calendar fields and comparisons use the time zone that a column had in training. pandas gives the expected values."""

import pickle
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import betahat as bh

# The response is the expected value of the term.
pytestmark = pytest.mark.filterwarnings("ignore:The fit is perfect")

# Includes a new year and both changes of daylight saving time.
INSTANTS = pd.date_range("2023-12-25", "2024-11-10", freq="5h", tz="UTC")
NOISE = np.random.default_rng(0).normal(size=len(INSTANTS))
EXPRESSIONS = {
    "hour(d)": lambda d: d.hour,
    "weekday(d)": lambda d: d.day_of_week + 1,
    "month(d)": lambda d: d.month,
    "quarter(d)": lambda d: d.quarter,
    "year(d)": lambda d: d.year,
    "hour(d + 0.5)": lambda d: (d + pd.Timedelta(hours=12)).hour,
    "d >= '2024-07-01'": lambda d: d >= "2024-07-01",
    "'2024-02-01' < d < '2024-07-01T09:00'": lambda d: (d > "2024-02-01") & (d < "2024-07-01T09:00"),
    "d >= '2024-07-01T00:00Z'": lambda d: d >= "2024-07-01T00:00Z",
}


def build_frame(zone="America/New_York", expression="hour(d)"):
    local = INSTANTS.tz_convert(zone)
    return pd.DataFrame({"d": local, "y": np.asarray(EXPRESSIONS[expression](local), float), "noise": NOISE})


def assert_identity(fit):
    assert_allclose(fit.coef, [0, 1], atol=1e-8)


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", timezone(-timedelta(hours=9.5))], ids=str)
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression_uses_the_zone_of_the_column(zone, expression):
    assert_identity(bh.fit(f"y ~ I(1 * ({expression}))", build_frame(zone, expression)))


@pytest.mark.parametrize("kind", ["polars", "lazy", "arrow", "objects", "parquet", "dateutil"])
def test_every_table_keeps_its_zone(kind, tmp_path):
    frame = build_frame()
    frame.to_parquet(tmp_path / "rows.parquet")
    tables = {
        "polars": pl.from_pandas(frame),
        "lazy": pl.from_pandas(frame).lazy(),
        "arrow": pa.Table.from_pandas(frame),
        "objects": {"d": [value.to_pydatetime() for value in frame.d], "y": frame.y},
        "parquet": tmp_path / "rows.parquet",
        "dateutil": build_frame("dateutil/America/New_York"),
    }
    assert_identity(bh.fit("y ~ I(hour(d))", tables[kind]))


@pytest.mark.filterwarnings("ignore:Dropped 1 row")
def test_equality_subset_and_lag_use_local_time():
    frame = build_frame()
    frame["y"] = frame.d == "2023-12-25T05:00"
    assert_identity(bh.fit("y ~ I(1 * (d == '2023-12-25T05:00'))", frame))
    assert bh.fit("noise ~ 1", frame, subset="d < '2024-01-01'").n == (frame.d < "2024-01-01").sum()
    frame = frame.assign(y=frame.d.dt.hour.shift(fill_value=0), period=range(len(frame)))
    for term in ("lag(hour(d))", "I(hour(lag(d)))"):
        assert_identity(bh.fit(f"y ~ {term}", frame, time="period"))
    with pytest.raises(bh.BetahatError, match=r"America/New_York .* Asia/Tokyo"):
        bh.fit("y ~ lag(hour(d))", frame, time="period").predict(frame.assign(d=frame.d.dt.tz_convert("Asia/Tokyo")))


def test_new_rows_are_converted_to_the_training_zone(tmp_path):
    frame = build_frame()
    fit, tokyo = bh.fit("y ~ I(hour(d))", frame), frame.assign(d=frame.d.dt.tz_convert("Asia/Tokyo"))
    fit.save(tmp_path / "model.json")
    for model in (fit, bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert_allclose(model.predict(tokyo), frame.y, atol=1e-9)
    assert_identity(fit.update(tokyo))
    assert_allclose(fit.predict({"d": ["2024-07-01T09:00", "2024-07-01T09:00Z"]}), [9, 5])
    with pytest.raises(bh.BetahatError, match=r"America/New_York .* Asia/Tokyo"):
        bh.merge([fit, bh.fit("y ~ I(hour(d))", tokyo)])


def test_rows_with_and_without_a_zone_do_not_mix():
    zoned = build_frame()
    naive = zoned.assign(d=zoned.d.dt.tz_localize(None))
    for training, new in ((zoned, naive), (naive, zoned)):
        fit = bh.fit("y ~ I(hour(d))", training)
        for method in (fit.predict, fit.update, fit.compute_metrics):
            with pytest.raises(bh.BetahatError, match="no time zone"):
                method(new)


def test_numeric_value_does_not_depend_on_the_zone():
    zoned = build_frame()
    naive = zoned.assign(d=INSTANTS.tz_localize(None))
    fit = bh.fit("noise ~ d", zoned)
    assert dict(fit.coef) == dict(bh.fit("noise ~ d", naive).coef)
    assert_allclose(fit.predict(naive), fit.predict(zoned), rtol=0)


def test_at_is_a_local_time():
    frame = build_frame().assign(x=NOISE)
    fit = bh.fit("y ~ x:I(hour(d))", frame.assign(y=frame.y * frame.x + 1e-9 * NOISE[::-1]))
    times = ["2024-07-01T09:00", datetime(2024, 7, 1, 9, tzinfo=UTC)]
    assert_allclose(fit.estimate_slopes("x", at={"d": times})["estimate"], [9, 5], rtol=1e-6)


def test_jump_is_at_local_midnight():
    frame = build_frame()
    days = (frame.d - pd.Timestamp("2024-07-01", tz="America/New_York")) / pd.Timedelta(days=1)
    frame["y"] = (days >= 0) * (3 + 2 * days) + 1e-6 * NOISE
    effects = bh.fit("y ~ d * I(d >= '2024-07-01')", frame).effects()
    jump = effects.filter(pl.col("text").str.contains(r"2024-07-01\b"))
    assert np.isclose(jump["effect"], 3).any()


def test_crossed_absorbed_levels_name_their_dates():
    row = np.arange(40)
    dates = np.datetime64("2024-01-01") + (row // 2 % 2).astype("m8[D]")
    table = {"y": NOISE[:40], "x": NOISE[40:80], "firm": np.array(["a", "b"])[row % 2], "date": dates}
    fit = bh.fit("y ~ x | firm^date", table)
    assert list(fit.absorbed()["level"]) == ["a:2024-01-01", "a:2024-01-02", "b:2024-01-01", "b:2024-01-02"]
    assert_allclose(fit.predict(table), bh.fit("y ~ x + firm * C(date)", table).predict(table))


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_text_timestamps_need_an_offset_if_training_had_a_zone(suffix, tmp_path):
    frame = build_frame()
    fit = bh.fit("y ~ I(hour(d))", frame)

    def write_rows(name, pattern):
        table, path = pl.from_pandas(frame.assign(d=frame.d.dt.strftime(pattern))), tmp_path / f"{name}.{suffix}"
        (table.write_csv if suffix == "csv" else table.write_ndjson)(path)
        return path

    zoned, naive = write_rows("zoned", "%Y-%m-%dT%H:%M:%S%z"), write_rows("naive", "%Y-%m-%d %H:%M:%S")
    assert_allclose(fit.predict(zoned), frame.y, atol=1e-9)
    assert_identity(fit.update(zoned))
    for method in (fit.predict, fit.update, fit.compute_metrics):
        for data in (naive, bh.read([zoned, naive])):
            with pytest.raises(bh.BetahatError, match="no time zone"):
                method(data)
    assert len(bh.fit("noise ~ d", frame).predict(naive)) == len(frame)


@pytest.mark.parametrize("ref", ["2024-01-02", "2024-01-02T05:00", "2024-01-02T00:00-05:00"])
def test_ref_is_a_local_time_or_a_level_name(ref):
    days = pd.date_range("2024-01-01", periods=3, tz="America/New_York").repeat(2)
    fit = bh.fit(f"y ~ C(d, ref='{ref}')", pd.DataFrame({"d": days, "y": [0, 2, 10, 12, 20, 22]}))
    assert_allclose(fit.coef, [11, -10, 10])


def test_ambiguous_ref_is_an_error():
    hours = pd.date_range("2024-01-01", periods=8, freq="h", tz="America/New_York").repeat(2)
    frame = pd.DataFrame({"d": hours, "y": hours.hour + np.tile([-1, 1], 8)})
    with pytest.raises(bh.BetahatError, match=r"(?s)ambiguous.*ref='2024-01-01T11:00:00Z'"):
        bh.fit("y ~ C(d, ref='2024-01-01T06:00')", frame)
    assert_allclose(bh.fit("y ~ C(d, ref='2024-01-01T11:00:00Z')", frame).coef["Intercept"], 6)


@pytest.mark.parametrize(
    ("zone", "expected_zone"),
    [("America/New_York", "America/New_York"), ("UTC", "UTC"), (timezone(timedelta(hours=5.5)), "UTC")],
    ids=str,
)
def test_rolling_time_column_keeps_its_zone(zone, expected_zone):
    times = pd.date_range("2024-03-08", periods=6, tz="UTC")
    frame = pd.DataFrame({"d": times.tz_convert(zone), "x": NOISE[:6], "y": NOISE[6:12]})
    column = bh.fit_rolling("y ~ x", frame, 4, time="d")["d"]
    assert column.dtype == pl.Datetime("us", expected_zone)
    assert column.dt.epoch("s").to_list() == [time.timestamp() for time in times]
