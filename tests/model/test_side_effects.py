"""A call leaves the process and other files as it found them, and a failure is never exit status 0."""

import os
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import betahat as bh
from betahat.atomic import open_output
from betahat.execution.threads import map_in_order

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and processes")


@pytest.fixture
def fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("input.csv").write_text("x,y\n1,2.5\n2,3.5\n3,4.25\n4,7\n")
    fit = bh.fit("y ~ x", "input.csv")
    fit.save("model.json")
    return fit


def run_command(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "betahat", *arguments], stderr=subprocess.PIPE, text=True, **options)


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_mode_is_kept_during_and_after_a_write(tmp_path, mode):
    target = tmp_path / "output"
    target.touch()
    target.chmod(mode)
    with open_output(target):
        assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [mode, mode]
    assert stat.S_IMODE(target.stat().st_mode) == mode


@pytest.mark.parametrize("method", ["save", "report"])
def test_read_only_target_is_not_replaced(fit, method):
    Path("output").write_text("earlier")
    Path("output").chmod(0o444)
    with pytest.raises(bh.BetahatError, match="read-only"):
        getattr(fit, method)("output")
    assert Path("output").read_text() == "earlier"
    assert sorted(os.listdir()) == ["input.csv", "model.json", "output"]


def test_longest_file_name(fit):
    name = "é" * 125 + ".json"
    fit.save(name)
    assert bh.load(name).n == 4


@posix_only
def test_standard_output_path_appends(fit):
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        run_command("predict", "model.json", "input.csv", "-o", "/dev/stdout", stdout=log, check=True)
    assert Path("log").read_text().startswith("earlier\nx,y,prediction")


@posix_only
def test_model_can_be_saved_to_a_pipe(fit):
    reader, writer = os.pipe()
    fit.save(f"/dev/fd/{writer}")
    os.close(writer)
    with open(reader, "rb") as stream:
        assert stream.read() == Path("model.json").read_bytes()


def test_no_predicted_row_is_a_failure(fit):
    Path("new.csv").write_text("id,x\n1,\n2,\n")
    process = run_command("predict", "model.json", "new.csv", "-o", "output.csv")
    assert process.returncode == 1 and "No row could be predicted" in process.stderr
    assert not Path("output.csv").exists()


@posix_only
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_truncated_output_is_a_failure(fit, unbuffered):
    Path("new.csv").write_text("x\n" + "1\n" * 200)
    command = ["sh", "-c", 'ulimit -f 1; "$0" -m betahat predict model.json new.csv > output.csv', sys.executable]
    process = subprocess.run(command, env=os.environ | {"PYTHONUNBUFFERED": unbuffered}, capture_output=True)
    assert process.returncode == 1 and b"too large" in process.stderr


def test_overlapping_passes_restore_blas_threads():
    first_started, second_started = threading.Event(), threading.Event()

    def run_first_pass():
        with map_in_order(abs, range(2), 1):
            first_started.set()
            second_started.wait(30)

    def count_blas_threads():
        return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]

    # A limit set by a thread that has exited is the process's default, and any thread can change it.
    with ThreadPoolExecutor(1) as pool:
        limit = pool.submit(threadpool_limits, 2, "blas").result()
    try:
        expected_counts = count_blas_threads()
        with ThreadPoolExecutor(1) as pool:
            first = pool.submit(run_first_pass)
            first_started.wait(30)
            with map_in_order(abs, range(2), 1):
                second_started.set()
                first.result()
            assert count_blas_threads() == expected_counts
    finally:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(limit.restore_original_limits).result()


FORK_SCRIPT = """
import os, signal, polars as pl, betahat as bh

def fit_in_child(data):
    if not (pid := os.fork()):
        signal.alarm(60)
        try:
            print(bh.fit("y ~ x", data).n, flush=True)
        except bh.BetahatError as error:
            print("forked" in str(error) and "refused", flush=True)
        os._exit(0)
    os.waitpid(pid, 0)

columns = {"x": [1.0, 2.0, 4.0], "y": [1.0, 3.0, 2.0]}
fit_in_child("input.csv")
source = bh.read("input.csv")
bh.fit("y ~ x", source)
for data in ("input.csv", source, pl.LazyFrame(columns), columns):
    fit_in_child(data)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, importing Polars counts as starting its threads")
def test_fit_in_a_forked_child_works_or_fails_at_once(fit):
    process = subprocess.run([sys.executable, "-c", FORK_SCRIPT], capture_output=True, text=True, check=True)
    assert process.stdout.split() == ["4", "refused", "refused", "refused", "3"]
