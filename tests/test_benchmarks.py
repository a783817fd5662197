"""The benchmark's own logic, on synthetic tools and measurements."""

import json
import os
import shutil
import sys
import time
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks import accuracy, chart, datasets, isolation, report, tables
from benchmarks.__main__ import JOB_NAMES, JOBS, matches_pattern, select_job_tools
from benchmarks.data import DATA_DIRECTORY_VARIABLE
from benchmarks.evaluation import evaluate_job
from benchmarks.jobs import Job, Tool, Workload
from benchmarks.measurement import measure_tool
from benchmarks.results import Measurement
from benchmarks.targets import DefaultSpeedup, MaxTimeRatio, MinSpeedup, limit_memory
from benchmarks.tools import baselines, external, subject

DATA = datasets.build_numeric(100, 2)
EXPECTED = {"coef": [1.0, 2.0], "se": [0.1, 0.2]}
REFERENCE = Measurement("QR", "reference", answer=EXPECTED)


@pytest.fixture(autouse=True)
def use_temporary_data_directory(monkeypatch, tmp_path):
    monkeypatch.setenv(DATA_DIRECTORY_VARIABLE, str(tmp_path))


def build_measurement(name, seconds, answer=EXPECTED, role=None, **fields):
    return Measurement(
        name, role or ("betahat" if name == "betahat" else "peer"), seconds=seconds, answer=answer, **fields
    )


def evaluate_measurements(targets, *measurements):
    record = evaluate_job(Job("headline/3Mx13", DATA, [], targets), [*measurements, REFERENCE])
    json.dumps(record, allow_nan=False)
    return record


@pytest.mark.parametrize(
    "answer",
    [{"coef": [1, 2.001]}, {"coef": [1, np.nan]}, {"coef": [1, 2, 0]}, EXPECTED | {"se": [0.1, 0.3]}, {"other": [1]}],
)
def test_a_wrong_peer_is_reported_and_is_not_the_fastest(answer):
    record = evaluate_measurements(
        [MinSpeedup(2)],
        build_measurement("betahat", 1),
        build_measurement("incorrect", 0.1, answer),
        build_measurement("correct", 3),
    )
    assert [tool["status"] for tool in record["tools"]] == ["ok", "wrong", "ok"]
    assert record["fastest_peer"] == "correct"
    assert record["tools"][0]["ratio"] == 3
    assert "wrong" in tables.format_job_table(record)


def test_a_wrong_betahat_meets_no_target():
    record = evaluate_measurements(
        [MinSpeedup(2)], build_measurement("betahat", 1, {"coef": [1, 3]}), build_measurement("correct", 30)
    )
    assert (record["tools"][0]["status"], record["tools"][0]["targets"]) == ("wrong", [])
    assert "failed or were wrong: 1." in tables.format_summary([record])


@pytest.mark.parametrize(
    ("target", "met"),
    [
        (MinSpeedup(1.5), True),
        (MinSpeedup(2), False),
        (MinSpeedup(10, "slow"), True),
        (MinSpeedup(1, "not installed"), None),
        (DefaultSpeedup(), False),
        (MaxTimeRatio(4, "reading"), True),
        (MaxTimeRatio(3.9, "reading"), False),
        (limit_memory(100), True),
        (limit_memory(50), False),
    ],
)
def test_target_results(target, met):
    others = (
        build_measurement("quick", 1.5),
        build_measurement("slow", 10),
        build_measurement("reading", 0.25, {}, "baseline"),
    )
    record = evaluate_measurements([target], build_measurement("betahat", 1, memory_mb=60), *others)
    assert record["tools"][0]["targets"][0]["met"] is met
    assert ("MISSED" in tables.format_summary([record])) == (met is False)


def test_a_fit_agrees_with_the_reference_and_another_model_does_not():
    data = datasets.add_missing_values(datasets.add_weights(datasets.build_numeric(300, 2)))
    unweighted = Tool(
        "unweighted", "peer", lambda data: subject.build_fit_tool("Polars").set_up(data.replace(weights=None))
    )
    measurements = [measure_tool(tool, data) for tool in [subject.build_fit_tool("Polars"), unweighted, baselines.qr]]
    assert [tool["status"] for tool in evaluate_job(Job("job", data, [], []), measurements)["tools"]] == ["ok", "wrong"]


@pytest.mark.parametrize(
    ("run", "status", "remark"),
    [
        (lambda: 1 / 0, "failed", "ZeroDivisionError"),
        (lambda: os._exit(3), "failed", "status 3"),
        (lambda: __import__("no_such_peer"), "absent", "no_such_peer"),
    ],
)
def test_a_failure_is_reported_as_a_status(run, status, remark):
    failed = measure_tool(Tool("peer", "peer", lambda data: Workload(run)), DATA)
    assert failed.status == status
    assert remark in failed.remark


def test_a_tool_is_killed_on_timeout_or_low_memory(monkeypatch):
    with pytest.raises(isolation.ProcessTerminatedError, match="after"):
        isolation.run_isolated(lambda: time.sleep(60), timeout=0.1)
    monkeypatch.setattr(isolation, "MIN_AVAILABLE_BYTES", float("inf"))
    with pytest.raises(isolation.ProcessTerminatedError, match="memory"):
        isolation.run_isolated(lambda: time.sleep(60))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset a process's peak memory")
def test_memory_counts_the_run_and_not_the_setup():
    def set_up(data):
        buffer = np.ones(20_000_000)
        return Workload(lambda: np.ones(10_000_000).sum() + buffer[0])

    assert measure_tool(Tool("tool", "peer", set_up), DATA).memory_mb == pytest.approx(80, abs=10)


def test_patterns_match_whole_segments_of_names():
    assert len(set(JOB_NAMES)) == len(JOB_NAMES)
    assert [name for name in JOB_NAMES if matches_pattern(name, "weights/100")] == ["sweep/weights/100"]
    assert [name for name in JOB_NAMES if matches_pattern(name, "10mx*")] == ["dense/10Mx3"]


def test_correct_digits():
    certified = np.array([2.0, 0.0])
    answers = [2, 0], [2.002, 0], [2, 1e-7], [50, 0], [2, np.nan], []
    assert [accuracy.count_correct_digits(answer, certified) for answer in answers] == pytest.approx(
        [15, 3, 7, 0, 0, 0]
    )


def test_the_chart_draws_times_to_scale_against_the_correct_peer():
    record = evaluate_measurements(
        [],
        build_measurement("betahat", 1),
        build_measurement("incorrect", 0.1, {"coef": [0, 0]}),
        build_measurement("<correct>", 4),
    )
    svg = ElementTree.fromstring(chart.render_svg({"jobs": [record], "scale": 1, "hardware": "A & B"}))
    betahat_width, peer_width = (float(bar.get("width")) for bar in svg.findall("{*}rect"))
    assert peer_width == pytest.approx(4 * betahat_width)
    assert "<correct> 4.00 s" in svg.itertext()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_an_allocation_above_the_memory_limit_fails(monkeypatch):
    monkeypatch.setattr(isolation, "MAX_MEMORY_BYTES", 2 * 10**9)
    measurement = measure_tool(Tool("peer", "peer", lambda data: Workload(lambda: np.empty(3 * 10**9, "int8"))), DATA)
    assert measurement.status == "failed"
    assert "MemoryError" in measurement.remark


def test_a_large_dataset_is_generated_once():
    data = datasets.add_groups(datasets.build_numeric(70_000, 2), "g", lambda _: 3, is_categorical=True)
    expected = data.generate(data.row_count)
    data.store_columns()
    np.testing.assert_equal(data.replace(generate=None).columns, expected)


def test_different_group_counts_have_different_cache_keys():
    first, second = (datasets.add_groups(DATA, "g", lambda _, count=count: count) for count in (3, 4))
    assert first.cache_key != second.cache_key


def test_filters_omit_slow_peers_and_keep_the_reference():
    job = next(job for job in JOBS if job.name == "headline/3Mx13")
    assert select_job_tools(job, None, ["slow"]) == job.tools
    assert select_job_tools(job, None, []) == [*job.tools, *job.slow_peers]
    assert [tool.role for tool in select_job_tools(job, ["betahat"], [])] == ["betahat"] * 4 + ["reference"]


SCRIPTS = {
    "peer.py": """
def run_workload(table, request): return table["x0"][table["g"] == "g0000001"].sum() * request["factor"]
def read_answer(result): return {"sum": result}
""",
    "peer.R": """
run_workload <- function(table, request) sum(table$x0[table$g == "g0000001"]) * request$factor
read_answer <- function(result) list(sum = result)
""",
}


@pytest.mark.parametrize("file_name", SCRIPTS)
def test_a_script_returns_its_time_and_answer(file_name, tmp_path, monkeypatch):
    if file_name.endswith(".R") and not shutil.which(os.environ.get("BETAHAT_RSCRIPT", "")):
        pytest.skip("BETAHAT_RSCRIPT is not set")
    monkeypatch.setenv("BETAHAT_PEER_PYTHON", sys.executable)
    (tmp_path / file_name).write_text(SCRIPTS[file_name])
    data = datasets.add_groups(DATA, "g", lambda _: 3, is_categorical=True)
    measurement = measure_tool(external.build_script_tool("peer", tmp_path / file_name, factor=2), data)
    expected = 2 * data.columns["x0"][data.columns["g"].codes == 1].sum()
    assert measurement.answer["sum"] == pytest.approx([expected], rel=1e-14)
    assert measurement.seconds > 0


@pytest.mark.parametrize(("python", "remark"), [(sys.executable, "no_such_peer"), ("none", "BETAHAT_PEER_PYTHON")])
def test_a_script_without_its_interpreter_or_package_is_absent(python, remark, tmp_path, monkeypatch):
    monkeypatch.setenv("BETAHAT_PEER_PYTHON", python)
    (tmp_path / "peer.py").write_text("import no_such_peer")
    measurement = measure_tool(external.build_script_tool("peer", tmp_path / "peer.py"), DATA)
    assert measurement.status == "absent"
    assert remark in measurement.remark


def test_the_report_shows_ranges_losses_and_failures_but_no_targets():
    record = evaluate_measurements(
        [MinSpeedup(2)],
        build_measurement("arrays", 1, role="betahat", memory_mb=5),
        build_measurement("frame", 8, role="betahat", memory_mb=7),
        build_measurement("file", 0.1, {"coef": [0, 0]}, role="betahat"),
        build_measurement("incorrect", 0.1, {"coef": [0, 0]}),
        build_measurement("correct", 4, memory_mb=90),
    )
    row = report.format_report({"jobs": [record], "scale": 1}).splitlines()[-1]
    expected = ["headline/3Mx13", "1.00 s to 8.00 s; file: wrong", "correct 4.00 s", "0.5× to 4×", "5 to 7 / 90"]
    assert [field.strip() for field in row.strip("|").split("|")] == expected


def test_the_accuracy_job_measures_betahat_on_every_nist_problem(shared):
    (tool,) = accuracy.measure_accuracy(accuracy.TOOLS[:1])["tools"]
    assert min(tool["digits"][name] for name in accuracy.DEGREES) >= 13
