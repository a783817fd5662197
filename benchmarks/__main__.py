"""Time betahat and its peers, check that their answers agree, and print Markdown tables.

Each tool runs in its own process. BETAHAT_RSCRIPT names an Rscript with jsonlite and fixest, BETAHAT_PEER_PYTHON a
Python 3.14 with pyfixest and glum, and BETAHAT_SHARED the directory that contains data/nist. A peer that is not
installed is skipped. The exit status is 1 if betahat failed or gave a wrong answer; a missed target is only reported.
"""

import argparse
import json
import os
import pkgutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from benchmarks import accuracy, environment, isolation, suites, tables
from benchmarks.data import DATA_DIRECTORY_VARIABLE
from benchmarks.evaluation import Record, evaluate_job
from benchmarks.jobs import Job, Tool
from benchmarks.measurement import measure_tool

JOBS = [
    replace(job, name=f"{module.name}/{job.name}")
    for module in pkgutil.iter_modules(suites.__path__)
    for job in pkgutil.resolve_name(f"{suites.__name__}.{module.name}:JOBS")
]
JOB_NAMES = [accuracy.NAME, *(job.name for job in JOBS)]
DEFAULT_JOB_NAMES = [accuracy.NAME, *(job.name for job in JOBS if job.is_default)]


def matches_pattern(name: str, pattern: str) -> bool:
    """A pattern matches whole segments: sweep, weights, 10M and sweep/w* all match sweep/weights/10M."""
    return fnmatch(f"/{name}/".lower(), f"*/{pattern.strip('/')}/*".lower())


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="suites or jobs, with wildcards; by default all but the largest")
    parser.add_argument("--scale", type=float, default=1, help="multiply row counts by this factor")
    parser.add_argument(
        "--only", action="append", metavar="TOOL", help="run only tools whose name contains TOOL, or whose role is TOOL"
    )
    parser.add_argument(
        "--skip", action="append", default=[], metavar="TOOL", help="omit such tools; 'slow' omits the slow peers"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the measurements to FILE")
    parser.add_argument(
        "--data-directory",
        type=Path,
        help="keep generated data and reference answers here for later runs; delete it when a generator changes",
    )
    parser.add_argument("--list", action="store_true", help="print the job names and exit")
    arguments = parser.parse_args()
    if not arguments.scale > 0:
        parser.error(f"--scale must be positive, not {arguments.scale:g}")
    for pattern in arguments.patterns:
        if not any(matches_pattern(name, pattern) for name in JOB_NAMES):
            parser.error(f"no suite or job matches {pattern!r}; --list prints their names")
    return arguments


def select_tools(tools: Sequence[Tool], only: Sequence[str] | None, skip: Sequence[str]) -> list[Tool]:
    """Apply --only and --skip. References are kept if any tool is selected, so that its answer is checked."""

    def matches_any(tool: Tool, filters: Sequence[str]) -> bool:
        return any(text.lower() in tool.name.lower() or text == tool.role for text in filters)

    selected = [tool for tool in tools if matches_any(tool, only or [""]) and not matches_any(tool, skip)]
    return [tool for tool in tools if tool in selected or (selected and tool.role == "reference")]


def select_job_tools(job: Job, only: Sequence[str] | None, skip: Sequence[str]) -> list[Tool]:
    return select_tools(job.tools if "slow" in skip else [*job.tools, *job.slow_peers], only, skip)


@contextmanager
def _use_data_directory(directory: Path | None) -> Iterator[None]:
    """Without `directory`, each job's data is deleted after the job, which bounds disk usage."""
    with tempfile.TemporaryDirectory(prefix="betahat-benchmarks-") as temporary_directory:
        path = Path(directory or temporary_directory).resolve()
        path.mkdir(parents=True, exist_ok=True)
        os.environ[DATA_DIRECTORY_VARIABLE] = str(path)
        yield


def _run_jobs(names: Sequence[str], arguments: argparse.Namespace) -> Iterator[tuple[Record, str]]:
    if accuracy.NAME in names and not accuracy.get_nist_directory().is_dir():
        print(f"{accuracy.NAME} is skipped: {accuracy.get_nist_directory()} does not exist. Set BETAHAT_SHARED.\n")
    elif accuracy.NAME in names:
        with _use_data_directory(arguments.data_directory):
            record = accuracy.measure_accuracy(select_tools(accuracy.TOOLS, arguments.only, arguments.skip))
        yield record, accuracy.format_digits_table(record)
    for job in JOBS:
        if job.name in names and (tools := select_job_tools(job, arguments.only, arguments.skip)):
            job = replace(job, data=job.data.scale_rows(arguments.scale))
            with _use_data_directory(arguments.data_directory):
                record = evaluate_job(job, [measure_tool(tool, job.data) for tool in tools])
            yield record, tables.format_job_table(record)


def _normalize_environment() -> None:
    """Give every tool the processor's native BLAS kernels, and cached bytecode as after a normal installation."""
    for name in ["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"]:
        os.environ.pop(name, None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(platformdirs.user_cache_path("betahat-benchmarks"))
    if python_path := os.environ.get("PYTHONPATH"):  # Commands run in the data directory.
        os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, python_path.split(os.pathsep)))


def main() -> int:
    arguments = _parse_arguments()
    names = [name for name in JOB_NAMES if any(matches_pattern(name, pattern) for pattern in arguments.patterns)]
    if arguments.list:
        print(*names or JOB_NAMES, sep="\n")
        return 0
    _normalize_environment()
    isolation.preload_module("benchmarks.preloaded")
    run = {"hardware": environment.describe_hardware(), "versions": environment.get_versions()}
    run |= {"scale": arguments.scale, "jobs": []}
    print(tables.format_heading(run))
    print(f"betahat is imported from {find_spec('betahat').origin}.\n", flush=True)
    for record, text in _run_jobs(names or DEFAULT_JOB_NAMES, arguments):
        print(text, flush=True)
        run["jobs"].append(record)
        if arguments.json:  # After each job, so that an interrupted run keeps its measurements.
            arguments.json.write_text(json.dumps(run, indent=1, allow_nan=False) + "\n")
    print(tables.format_summary(run["jobs"]))
    return any(tool["role"] == "betahat" and tool["status"] != "ok" for job in run["jobs"] for tool in job["tools"])


if __name__ == "__main__":
    sys.exit(main())
