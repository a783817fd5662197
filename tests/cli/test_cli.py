import csv
import io
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from support.fits import ignore_warnings

import betahat as bh
from betahat.cli import main

COMMAND = [sys.executable, "-m", "betahat"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def run_cli(*arguments, input=None):
    return CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)


def read_output(*arguments, input=None):
    result = run_cli(*arguments, input=input)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def read_json_output(*arguments, input=None):
    return json.loads(read_output(*arguments, "--json", input=input), parse_constant=pytest.fail)


def read_error_output(*arguments, input=None):
    result = run_cli(*arguments, input=input)
    assert result.exit_code in (1, 2)
    assert not result.stdout
    return result.stderr


def parse_csv(text, separator=","):
    return list(csv.reader(io.StringIO(text), delimiter=separator))


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    i = np.arange(40)
    x, noise = (i * 17 % 41) / 4, (i * 37 % 23 - 11) / 10
    columns = {"y": 5 + 2 * x + i % 3 + noise, "x": x, "g": np.array(list("FTu"))[i % 3], "w": 1 + i % 4, "t": i // 5}
    frame = pl.DataFrame(columns)
    frame.write_csv("data.csv")
    return frame


@pytest.fixture
def model(table):
    read_output("fit", "data.csv", "y ~ x + g", "--save", "model.json")
    return bh.fit("y ~ x + g", table)


def test_fit_prints_the_summary(table):
    assert read_output("fit", "data.csv", "y ~ x + g") == f"{bh.fit('y ~ x + g', table)}\n"


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--weights w --vcov hc3 --threads 1", {"weights": "w", "vcov": "HC3"}),
        ("--freq w --levels g=u,T,F", {"freq": "w", "levels": {"g": ["u", "T", "F"]}}),
        ("--vcov cluster:t", {"vcov": bh.Cluster("t")}),
        ("--vcov cluster:t,w", {"vcov": bh.Cluster("t", "w")}),
        ("--vcov HAC:3", {"vcov": bh.HAC(3)}),
        ("--ridge 2.5", {"ridge": 2.5}),
        ("--ridge auto", {"ridge": "auto"}),
    ],
)
@ignore_warnings
def test_flags_are_the_options_of_fit(table, flags, options):
    record, fit = (
        read_json_output("fit", "data.csv", "y ~ x + g", *flags.split()),
        bh.fit("y ~ x + g", table, **options),
    )
    assert (record["n"], list(record["coef"])) == (fit.n, list(fit.coef))
    for name in ("coef", "se"):
        assert_allclose(np.array(list(record[name].values()), dtype=float), np.asarray(getattr(fit, name)))


def test_every_option_of_read_is_a_flag():
    for command in ("fit", "predict", "compare"):
        assert set(bh.read.__kwdefaults__) <= {parameter.name for parameter in main.commands[command].params}


def test_standard_input_with_reading_flags():
    text = "notes\né;y\n€1,5;3\n€2,5;5,1\n€3,5;6,9\n€9;-999\n".encode("cp1252")
    flags = ["--encoding", "cp1252", "--strip", "€", "--na", "-999", "--skip-rows", "1"]
    record = read_json_output("fit", "-", "y ~ é", *flags, input=text)
    assert (record["n"], record["n_dropped"], record["coef"]["é"]) == (3, 1, pytest.approx(1.95))


def test_notes_go_once_to_standard_error_and_nan_is_null():
    result = run_cli("fit", "data.csv", "y ~ x + I(2 * x)")
    assert result.stderr.count("linear combination") == 1
    assert "linear combination" not in result.stdout
    record = read_json_output("fit", "data.csv", "y ~ x + I(2 * x)")
    assert list(record["coef"].values())[-1] is None
    assert "linear combination" in record["notes"][0]


def test_groups_and_several_responses(table):
    assert read_json_output("fit", "data.csv", "y ~ x", "--by", "g") == bh.fit_by("y ~ x", table, "g").to_dicts()
    robust_fits = bh.fit_by("y ~ x", table, "g", vcov="HC1").to_dicts()
    assert read_json_output("fit", "data.csv", "y ~ x", "--by", "g", "--vcov", "HC1") == robust_fits
    assert len(read_output("fit", "data.csv", "y ~ x", "--by", "g").splitlines()) == 2 + 3 * 2
    assert read_json_output("fit", "data.csv", "y + w ~ x")["w"]["rss"] == pytest.approx(bh.fit("w ~ x", table).rss)
    assert list(read_json_output("fit", "data.csv", "y + w ~ x", "--by", "g")) == ["y", "w"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv", "y ~ x"], "no file absent.csv"),
        (["data.csv", "y ~ xx"], "Did you mean 'x'?"),
        (["data.csv", "y ~ x +"], "^"),
        (["data.csv", "y ~ x", "--vcov", "HAC"], "HAC:LAGS"),
        (["data.csv", "y ~ x", "--ridge", "lots"], "auto"),
        (["data.csv", "y ~ x", "--ridge", "1", "--vcov", "HC1"], "Leave out --vcov"),
        (["data.csv", "y ~ g", "--levels", "g"], "cut=Fair"),
        (["data.csv", "y ~ g", "--levels", "g=F,T"], "--levels for 'g'"),
        (["data.csv", "y ~ x", "--na", "0.0", "--missing", "raise"], "--missing drop"),
        (["data.csv", "y ~ x", "--by", "g", "--ridge", "1"], "penalty"),
        (["data.csv", "y + w ~ x", "--save", "model.json"], "one model"),
        (["data.csv", "y ~ x", "--save", "./data.csv"], "also an input"),
        (["data.csv", "y ~ x", "--report", "absent/report.html"], "no directory absent"),
    ],
)
def test_bad_input_gets_one_message(arguments, message):
    assert message in read_error_output("fit", *arguments)
    assert os.listdir() == ["data.csv"]


def test_messages_spell_options_as_flags_but_keep_the_users_text():
    Path("odd.csv").write_text('x,y\n"1,234",1\n"2,345",2\n')
    message = read_error_output("fit", "odd.csv", "y ~ x")
    assert "--thousands ','" in message
    assert "thousands=" not in message
    Path("odd.csv").write_text("x,y\n1,1\n2,2\n3,4\nweights=2 ridge=,2\n")
    assert "--na 'weights=2 ridge=' if" in read_error_output("fit", "odd.csv", "y ~ x")
    assert "There is no file by=a.csv." in read_error_output("fit", "by=a.csv", "y ~ x")


def test_compare(table):
    formulas = ["y ~ x", "log(y) ~ x + g"]
    records = read_json_output("compare", "data.csv", *formulas, "--folds", "4", "--seed", "3", "--ridge", "2")
    expected = bh.compare(formulas, table, folds=4, seed=3, ridge=2)
    assert [record["rmse"] for record in records] == pytest.approx(expected["rmse"].to_list())
    assert all(formula in read_output("compare", "data.csv", *formulas) for formula in formulas)


def test_predict_keeps_the_fields_and_explains_blank_rows(model):
    input_rows = [
        ["", "G", "x", "x y"],
        ["007", "F", "1.50", "a, b"],
        ["2", "z", "2", "=1"],
        ["3", "T", "NA", 'a "b"\nc'],
    ]
    with open("new.csv", "w", newline="") as file:
        csv.writer(file).writerows(input_rows)
    result = run_cli("predict", "model.json", "new.csv")
    header, *body = written = parse_csv(result.stdout)
    assert [row[:4] for row in written] == input_rows
    assert header[4:] == ["prediction", "note"]
    assert float(body[0][4]) == pytest.approx(model.predict({"x": [1.5], "g": ["F"]})[0], rel=1e-14)
    assert [row[4:] for row in body[1:]] == [
        ["", "No prediction: g has an unseen level"],
        ["", "No prediction: x is missing"],
    ]
    assert "'z' at line 3 of new.csv" in result.stderr


def test_predict_takes_types_from_the_model():
    Path("codes.csv").write_text("y,g\n1,01\n2,01\n5,a\n7,a\n9,b\n")
    read_output("fit", "codes.csv", "y ~ g", "--save", "model.json")
    assert read_output("predict", "model.json", "-", input="g\n01\n") == "g,prediction,note\n01,1.5,\n"


def test_predict_in_many_chunks_with_intervals(table, monkeypatch):
    monkeypatch.setattr("betahat.cli.predicted_rows.choose_chunk_rows", lambda requested, column_count: 7)
    read_output("fit", "data.csv", "log(y) ~ x", "--save", "model.json")
    table.write_parquet("data.parquet")
    fit = bh.fit("log(y) ~ x", table)
    for data, flags, options in [
        ("data.csv", [], {}),
        ("data.parquet", ["--confidence", "--original-scale"], {"kind": "confidence", "original_scale": True}),
        ("data.csv", ["--original-scale", "--mean"], {"original_scale": "mean"}),
    ]:
        assert not read_output("predict", "model.json", data, "--interval", "0.9", "-o", "out.csv", *flags)
        written = pl.read_csv("out.csv")
        assert written.select(table.columns).equals(table)
        assert_allclose(written.select("prediction", "lower", "upper"), fit.interval(table, level=0.9, **options))


def test_predict_writes_in_the_inputs_dialect(model):
    header, row = parse_csv(read_output("predict", "model.json", "-", input="x;g;prediction\n1,5;T;old\n"), ";")
    assert header == ["x", "g", "prediction", "prediction_2", "note"]
    assert row[:3] == ["1,5", "T", "old"]
    assert float(row[3].replace(",", ".")) == pytest.approx(model.predict({"x": [1.5], "g": ["T"]})[0])
    assert "." not in row[3]


def test_predict_on_a_file_without_rows(model):
    assert read_output("predict", "model.json", "-", input="x,g\n") == "x,g,prediction,note\n"


def test_a_note_is_never_a_spreadsheet_formula():
    Path("odd.csv").write_text("y,=cmd\n1,1\n2,3\n4,4\n")
    read_output("fit", "odd.csv", "y ~ `=cmd`", "--save", "model.json")
    notes = [row[-1] for row in parse_csv(read_output("predict", "model.json", "-", input="id,=cmd\n1,\n2,99\n"))[1:]]
    assert all(text[0].isalpha() and "=cmd" in text for text in notes)


def test_predict_never_overwrites_its_inputs(model):
    os.link("data.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for data, target in [("data.csv", "data.csv"), ("d*.csv", "link.csv"), ("data.csv", "model.json")]:
        assert "also an input" in read_error_output("predict", "model.json", data, "-o", target)
    assert "plain text" in read_error_output("predict", "model.json", "data.csv", "-o", "out.parquet")
    with open("data.csv") as stdin:
        piped = subprocess.run([*COMMAND, "predict", "model.json", "-", "-o", "data.csv"], stdin=stdin, stderr=-1)
    assert b"also an input" in piped.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_late_failure_leaves_the_old_output(model, monkeypatch):
    monkeypatch.setattr("betahat.cli.predicted_rows.choose_chunk_rows", lambda requested, column_count: 100)
    Path("new.csv").write_text("x,g\n" + "1,T\n" * 3000 + "12 kg,T\n")
    Path("out.csv").write_text("old")
    assert "line 3002" in read_error_output("predict", "model.json", "new.csv", "-o", "out.csv")
    assert Path("out.csv").read_text() == "old"
    assert sorted(os.listdir()) == ["data.csv", "model.json", "new.csv", "out.csv"]


@posix
def test_a_closed_pipe_ends_quietly(model):
    Path("new.csv").write_text("x,g\n" + "1,T\n" * 400_000)
    with subprocess.Popen([*COMMAND, "predict", "model.json", "new.csv"], stdout=-1, stderr=-1) as process:
        assert process.stdout.readline() == b"x,g,prediction,note\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@posix
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_quietly_and_leaves_no_files(signal_number, tmp_path):
    spool = tmp_path / "spool"
    spool.mkdir()
    with subprocess.Popen(
        [*COMMAND, "fit", "-", "y ~ x"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(spool)},
        # A job in a shell's background inherits an order to ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # More than a pipe holds, so the command is reading once this returns.
        process.stdin.write(b"x,y\n" * 1_000_000)
        process.stdin.flush()
        time.sleep(0.3)  # until the command has emptied the pipe and is blocked on it
        process.send_signal(signal_number)
        assert (process.wait(60), process.stderr.read()) == (128 + signal_number, b"")
    assert not list(spool.glob("betahat*"))


def test_help_and_a_default_fit_import_only_what_they_need():
    def list_imports(*arguments):
        command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return {line.rpartition("|")[2].strip() for line in log.splitlines()}

    assert {"click", "numpy"} & list_imports("--help") == {"click"}
    slow_imports = {
        "numba",
        "llvmlite",
        "pandas",
        "pyarrow",
        "plotly",
        "jinja2",
        "sklearn",
        "dask",
        "tqdm",
        "scipy",
    }
    assert not slow_imports & list_imports("fit", "data.csv", "y ~ x + g")


def test_fit_on_a_cluster(table):
    from distributed import LocalCluster

    table[:25].write_csv("part-1.csv")
    table[25:].write_csv("part-2.csv")
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        record = read_json_output(
            "fit", "part-*.csv", "y ~ x + g", "--vcov", "HC1", "--scheduler", cluster.scheduler_address
        )
        assert cluster.scheduler.n_tasks
    assert record["se"] == pytest.approx(dict(bh.fit("y ~ x + g", table, vcov="HC1").se))


def test_fit_writes_a_report():
    read_output("fit", "data.csv", "y ~ x + g", "--report", "report.html")
    assert "g[T]" in Path("report.html").read_text(encoding="utf-8")


def test_the_demo_writes_a_report_and_prints_its_path():
    result = run_cli("demo")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "A carat adds about $7,859" in result.stdout
    assert "log(carat)" in Path(result.stdout.rpartition("The report is in ")[2].strip()).read_text(encoding="utf-8")
