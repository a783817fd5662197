"""Exported queries run on real databases, and equal `predict` and `interval`."""

import warnings
from datetime import date, datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
import sqlglot
from click.testing import CliRunner
from numpy.testing import assert_allclose

import betahat as bh
from betahat import limits
from betahat.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

LEVELS = ["it's", "a\\b", '"; DROP', "x:y\\", "line\nbreak", "--", "é %s ?", "", "A", "a"]
AWKWARD_NAME = 'it\'s "x"; --'


def generate_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    x, worker = rng.uniform(0.5, 9, row_count), rng.integers(0, 90, row_count)
    seconds = rng.integers(-3 * 10**9, 5 * 10**9, row_count)
    return pl.DataFrame(
        {
            "y": np.exp(rng.normal(size=row_count) / 3 + np.sin(x) + 1),
            "x": x,
            "z": rng.normal(size=row_count),
            "w": rng.uniform(0.5, 2, row_count),
            "small": rng.choice([0.1, 0.2, 0.7], row_count).astype(np.float32),
            "k": rng.integers(1, 6, row_count, np.int32),
            "big": rng.integers(10**9, 2 * 10**9, row_count, np.int32),
            "id": 2**60 + rng.integers(0, 4, row_count),
            "g": rng.choice(LEVELS, row_count),
            "h": rng.choice(["p", "q", "r"], row_count),
            "rare": [f"r{level}" for level in rng.geometric(0.3, row_count)],
            "flag": rng.random(row_count) < 0.5,
            "worker": [f"w'{index}" for index in worker],
            "firm": worker % 2 * 10 + rng.integers(0, 4, row_count),  # two connected components
            "d": [date(2019, 12, 1) + timedelta(int(days)) for days in rng.integers(0, 900, row_count)],
            "day": [date(2020, 2, 27) + timedelta(int(days)) for days in rng.integers(0, 4, row_count)],
            "t": [datetime(1970, 1, 1) + timedelta(seconds=int(count)) for count in seconds],
            AWKWARD_NAME: rng.normal(size=row_count),
        }
    ).with_columns(text_date=pl.col("d").cast(pl.String))


def insert_nulls(frame, fraction, seed, names):
    rng = np.random.default_rng(seed)
    return frame.with_columns(pl.when(pl.Series(rng.random(len(frame)) > fraction)).then(pl.col(n)) for n in names)


TRAINING = generate_rows(700, 0)
INCOMPLETE = insert_nulls(TRAINING, 0.1, 1, ["x", "g", "k", "flag", "d", "day", "rare", "worker"])
EDGE_VALUES = {
    "x": [0.0, -0.0, -1.0, -2.5, 1.0, 2.0, 5.0, 8.0, 1000.0, -800.0, 1e-9, np.nan, np.inf, -np.inf, *TRAINING["x"][:3]],
    "z": [0.0, 0.0, 0.0, 2.0, -1.0],
    "w": [0.0, -1.0],
    "k": [0, -3, 7],
    "big": [2**31 - 1, 0],
    "g": ["unseen", "IT'S", "a "],
    "h": ["unseen"],
    "rare": ["unseen"],
    "worker": ["unseen"],
    "firm": [99, 0, 10, 1, 11],
    "day": [date(2021, 1, 1)],
    "d": [date(2020, 2, 29), date(2020, 3, 1), date(2020, 12, 31), date(2021, 1, 1), date(1900, 3, 1)],
}
NEW_ROWS = pl.concat(
    [
        insert_nulls(generate_rows(60, 2), 0.06, 3, TRAINING.columns),
        *(
            TRAINING[: len(values)].with_columns(pl.Series(name, values, TRAINING[name].dtype))
            for name, values in EDGE_VALUES.items()
        ),
        TRAINING[:1].with_columns(worker=pl.lit("unseen"), firm=pl.lit(99, pl.Int64)),
    ]
)


def case(formula, **options):
    return pytest.param(formula, tuple(options.items()), id=" ".join([formula, *map(str, options.values())]))


INTERVAL_CASES = [
    case("y ~ 1"),
    case("y ~ s(x, k=8) + h"),
    case("y ~ x * g + flag"),
    case("y ~ poly(x, 3) + C(k, contrast='sum') + offset(z)", weights="w"),
    case("y ~ x + h", vcov="HC3"),
    case("y ~ x + rare", vcov="HC3"),
    case("y ~ x + h", vcov="cluster:g,k"),
    case("y ~ x + I(2 * x) + h:C(firm):flag + pmax(x, 0)"),
    case("y ~ x + h | worker"),
    case("y ~ x | worker + firm"),
    case("y ~ z | h[x]"),
    case("y ~ z | g[x, d] + h^k"),
    case("y ~ z | x ~ w + h"),
    case("y ~ log(x) + g * h + C(k) + flag + d + C(day) + C(rare, min_count=20)", missing="impute"),
    case("y ~ x + bins(z, edges=[-1, 0, 0.000001, 1]) | worker", missing="impute"),
    case("y ~ z | h[x] + g", missing="impute"),
]
CASES = [
    *INTERVAL_CASES,
    case(f"y ~ `{AWKWARD_NAME}` + C(id) + C(small) + C(day) + worker - 1"),
    case("y ~ I(k / big) + I(big * big) + big:k + I(1 / k) + I(k ** -1.5) + I(-k ** 2) + I(x - (z - -k))"),
    *(case(f"y ~ {function}(x)") for function in ("log", "log2", "log10", "log1p", "sqrt", "sin", "cos", "asinh")),
    case("y ~ exp(-x / 2) + abs(z)"),
    case("y ~ I(x / z) + I(x ** z) + I(pi * x ** 0.5)"),
    case("y ~ pmax(log(x), 1) + I(1 / z > 2) + I(log10(x) >= 3 | log2(x) >= 3)"),
    case("y ~ I(x %% 0.1) + I(big %% 7) + I(z %% -k) + C(k %% 2)"),
    case("y ~ ifelse(x > 2, log(x), 0) + pmin(z, 1, w)"),
    case("y ~ I(x > 3 & z < 0) + I(flag | !(k == 2)) + I(2 < x <= 5)"),
    case("y ~ I(k %in% c(1, 3)) + I(g in [\"it's\", 'a']) + is.na(z) + I(is.na(h) | x > 5)"),
    case("y ~ I(h != 'p') + I(k == '2') + I(k == '3.0' | flag == 'true' | z > 0)"),
    case("y ~ I(day == '2020-02-28') + I(flag == 'True') + I(small > 0.2)"),
    case("y ~ ifelse(k > 2, center(x), 0)"),
    case("y ~ center(x) * scale(z) + I(w / sd(w) - mean(k))"),
    case("y ~ poly(x, 12) + poly(z, 2, raw=True):h + poly(d, 2)"),
    case("y ~ bs(x, df=6) + ns(z, df=4):h + bs(w, degree=1, knots=[1, 1])"),
    case("y ~ ns(x, df=70)"),
    case("y ~ s(x) + s(z, k=6, by=h)"),
    case("y ~ rbf(x, 5) + rbf(z, w, 2)"),
    case("y ~ bins(x, 80, quantile=True) + bins(t, 3) + bins(small, edges=[0.2, 0.7])"),
    case("y ~ bins(x, edges=[0, 2, 5, 5.00001, 9]) * z"),
    case("y ~ year(t) + quarter(d) + month(t) + weekday(t) + hour(t) + year(d) + I(d > '2020-03-01') + t"),
    case("y ~ month(text_date) + I(text_date >= '2020-03-01')"),
    case("y ~ fourier(d) + fourier(k, period=4, order=2) + fourier(t, period=1, order=1)"),
    case("y ~ i(k, x, ref=2) + i(h, ref='q')"),
    case("y ~ x | g^h^flag + day^k"),
    case("y ~ x | worker[z] + firm"),
    case("y ~ x | g | z ~ w + h", vcov="cluster:g"),
    case("y ~ poly(x, 3) + g + z", ridge=0.3),
    case("y ~ x + z + g + h + big", lasso=0.05),
    case("y ~ x + C(rare, min_count=20) + C(k %% 4, min_count=200)"),
    case("y ~ . - t - text_date - id", missing="impute", lasso=0.01),
    case("y ~ I(g == 'a') + month(d) + is.na(k) + I(k > 2) + C(firm, min_count=90) | g^h", missing="impute"),
    case("y ~ x | worker[z] + firm", missing="impute"),
]


@cache
def fit_case(formula, options):
    return bh.fit(formula, INCOMPLETE if ("missing", "impute") in options else TRAINING, **dict(options))


def assert_equals_python(database, fit, rows=NEW_ROWS, interval=None, **options):
    with warnings.catch_warnings(action="ignore"):
        expected = (
            fit.interval(rows, interval, **options).to_numpy() if interval else fit.predict(rows, **options)[:, None]
        )
    assert np.isfinite(expected).all(axis=1).mean() > 0.3
    assert_allclose(database.predict_rows(fit, rows, interval=interval, **options), expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(("formula", "options"), CASES)
def test_query_equals_predict(database, formula, options):
    assert_equals_python(database, fit_case(formula, options))


@pytest.mark.parametrize(("formula", "options"), INTERVAL_CASES)
def test_query_equals_interval(database, formula, options):
    assert_equals_python(database, fit_case(formula, options), interval="prediction", level=0.9)


@pytest.mark.parametrize("function", ["log", "log1p", "log10", "sqrt"])
@pytest.mark.parametrize(("interval", "scale"), [(None, True), ("prediction", "mean"), ("confidence", "mean")])
def test_original_scale(database, function, interval, scale):
    assert_equals_python(database, fit_case(f"{function}(y) ~ x + h", ()), interval=interval, original_scale=scale)


def test_model_from_csv_reads_typed_columns(database, tmp_path):
    columns = {"code": pl.col("k").cast(pl.String).str.zfill(3), "half": pl.col("k") / 2}
    TRAINING.with_columns(**columns).write_csv(tmp_path / "training.csv")
    formula = "y ~ x + C(firm) + flag + C(day) + d + C(id) + C(half) + C(code):z + I(flag == 'True'):w"
    bh.fit(formula, tmp_path / "training.csv").save(tmp_path / "model.json")
    fit, rows = bh.load(tmp_path / "model.json"), NEW_ROWS.with_columns(**columns)
    rows.write_csv(tmp_path / "new.csv")
    expected = fit.predict(tmp_path / "new.csv")
    assert np.isfinite(expected).mean() > 0.3
    assert_allclose(database.predict_rows(fit, rows)[:, 0], expected, rtol=1e-10)


def test_durations(database):
    training = TRAINING.select("y", wait=pl.duration(minutes=pl.col("big") // 10**5), gap=pl.duration(hours="k"))
    training = training.with_columns(TRAINING["h"], late=pl.duration(hours=TRAINING["firm"] * 7 - 30, milliseconds=1))
    fit = bh.fit("y ~ wait + C(gap) | late^h", training)
    if database.dialect == "sqlite":
        with pytest.raises(bh.BetahatError, match="'wait' holds durations"):
            fit.to_sql("data", "sqlite")
    else:
        assert_equals_python(database, fit, training[:30])


@pytest.mark.parametrize("time_zone", ["UTC", "Etc/GMT+5", "America/New_York"])
def test_calendar_fields_in_a_time_zone(database, time_zone):
    hours = pl.datetime(2024, 3, 7, time_zone="UTC") + pl.duration(minutes=pl.col("big") % 200 * 30)
    rows = TRAINING.select("y", "h", t=hours.dt.convert_time_zone(time_zone))
    terms = "hour(t) + weekday(t) + t + I(t > '2024-03-08 12:00') + I(t == '2024-03-09 03:30')"
    fit = bh.fit(f"y ~ {terms}", rows)
    if (database.dialect, time_zone) == ("sqlite", "America/New_York"):
        with pytest.raises(bh.BetahatError, match="time zone 'America/New_York'"):
            fit.to_sql("data", "sqlite")
    else:
        assert_equals_python(database, fit, rows)
    assert_equals_python(database, bh.fit("y ~ 1 | t^h", rows), rows)
    for dialect in ("spark", "bigquery", "snowflake"):
        assert sqlglot.parse_one(fit.to_sql("data", dialect), read=dialect).named_selects[-1] == "prediction"


def test_table_name_is_quoted_and_duplicate_rows_are_kept(database):
    fit, name = fit_case("y ~ x + h", ()), 'a.b"; DROP TABLE data; --'
    rows = pl.concat([TRAINING[:3]] * 2)
    assert_allclose(database.predict_rows(fit, rows, name)[:, 0], fit.predict(rows), rtol=1e-10)


def test_view_in_a_schema(database):
    fit, schema = fit_case("y ~ x + h", ()), "public" if database.dialect == "postgres" else "main"
    database.load_table(TRAINING[:5], "viewed")
    database.connection.execute("CREATE VIEW houses AS SELECT * FROM viewed")
    rows = database.fetch_rows(fit.to_sql(f"{schema}.houses", database.dialect))[1]
    assert_allclose([row[-1] for row in rows], fit.predict(TRAINING[:5]), rtol=1e-10)


def test_absent_column_is_an_error(database):
    with pytest.raises(Exception, match=r"(?i)column"):
        database.predict_rows(fit_case("y ~ x + h", ()), TRAINING[:3].drop("h"))


def test_wide_and_deep_models_run(database):
    rng = np.random.default_rng(0)
    numbers = {f"x{index}": rng.normal(size=300) for index in range(120)}
    rows = pl.DataFrame({"y": rng.normal(size=300), "u": rng.uniform(size=300), **numbers})
    assert_equals_python(database, bh.fit("y ~ . - u + poly(u, 50)", rows), rows[:20])


@pytest.mark.parametrize("dialect", ["spark", "bigquery", "snowflake"])
@pytest.mark.parametrize(
    "formula", ["log(y) ~ g + poly(x, 2) + month(t) + I(z %% 2) + flag | worker", "y ~ ns(x, 3) + fourier(d) + g"]
)
def test_other_dialects_parse_back(dialect, formula):
    query = fit_case(formula, ()).to_sql("sales.houses", dialect, "prediction", original_scale=True)
    (statement,) = sqlglot.parse(query, read=dialect)
    assert statement.named_selects[-3:] == ["prediction", "lower", "upper"]
    assert set(LEVELS) <= {literal.this for literal in statement.find_all(sqlglot.exp.Literal) if literal.is_string}
    assert not statement.find(sqlglot.exp.Placeholder)


@pytest.mark.parametrize(
    "term", ["poly(x, {})", "bs(x, df={})", "ns(x, df={})", "s(x, k={})", "bins(x, {})", "fourier(x, 9, {})"]
)
def test_query_size_is_linear(term):
    sizes = [len(bh.fit(f"y ~ {term.format(count)}", TRAINING).to_sql("data")) for count in (10, 20, 40)]
    assert sizes[2] - sizes[1] < 2.2 * (sizes[1] - sizes[0])


def test_constant_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SQL_CONSTANTS", 100)
    with pytest.raises(bh.BetahatError, match="more than 100 constants"):
        fit_case("y ~ x | worker", ()).to_sql("data")


@pytest.mark.parametrize(
    ("formula", "fit_options", "options", "message"),
    [
        ("y ~ lag(x, 2)", {"time": "t"}, {}, r"cannot compute lag\(x, 2\)"),
        ("y ~ x", {}, {"dialect": "oracle"}, "dialect"),
        ("y ~ x", {}, {"table": "a..b"}, "table must be"),
        ("y ~ x", {}, {"table": None}, "table must be"),
        ("y ~ x", {}, {"table": "a\0"}, "NUL"),
        ("y ~ x", {}, {"table": "a`", "dialect": "bigquery"}, "does not allow"),
        ("y ~ x", {}, {"interval": "wide"}, "interval"),
        ("y ~ x", {"lasso": 0.1}, {"interval": "prediction"}, "intervals"),
        ("y ~ x", {"vcov": "CR2:g"}, {"interval": "prediction"}, "CR2"),
        ("y ~ rbf(x, 1000)", {"ridge": 1.0}, {"dialect": "postgres"}, "1,600 columns"),
    ],
)
def test_errors_name_their_cause(formula, fit_options, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit(formula, TRAINING, **fit_options).to_sql(**{"table": "data"} | options)


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("--sql", ("data", "duckdb")),
        ("--sql --table t --original-scale", ("t", "duckdb", None, 0.95, True)),
        ("--sql postgres --table t --interval 0.8 --confidence", ("t", "postgres", "confidence", 0.8)),
        ("--sql sqlite --interval 0.9 --original-scale --mean", ("data", "sqlite", "prediction", 0.9, "mean")),
    ],
)
def test_export_command(tmp_path, flags, arguments):
    fit_case("log(y) ~ x + h", ()).save(path := tmp_path / "model.json")
    result = CliRunner().invoke(main, ["export", str(path), *flags.split()])
    assert (result.exit_code, result.stdout) == (0, bh.load(path).to_sql(*arguments) + "\n")
