"""Peers that run in another interpreter: R, or a Python 3.14 for libraries that have no build for 3.15.

A peer is one file in benchmarks/scripts, .R or .py, that defines two functions:

    run_workload(table, request)   is timed. `table` is a data.frame or a pandas DataFrame.
    read_answer(result)            returns named numeric vectors, which are compared with other tools' answers.

An optional prepare_input(table, request) converts `table` first, and is not timed. `request` has the dataset's formula
and column roles, and the options passed to build_script_tool. The runner, run.R or run.py, reads `request` as JSON
from standard input, warms up, repeats the workload, and writes the seconds, peak memory and answer as JSON.
"""

import json
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import Dataset, get_data_directory
from benchmarks.jobs import Tool, Workload
from benchmarks.results import PeerNotInstalledError, Role
from benchmarks.timing import STOPPING_RULES, Timing

SCRIPT_DIRECTORY = Path(__file__).parents[1] / "scripts"
MISSING_PACKAGE_STATUS = 3


def find_rscript() -> str:
    return _find_executable("BETAHAT_RSCRIPT", "Rscript")


def find_peer_python() -> str:
    return _find_executable("BETAHAT_PEER_PYTHON", "python3.14")


def _find_executable(variable: str, default: str) -> str:
    command = os.environ.get(variable, default)
    if path := shutil.which(command):
        return os.path.abspath(path)
    raise PeerNotInstalledError(f"{command!r} is not an executable; set {variable}")


def build_script_tool(name: str, script: str | Path, role: Role = "peer", **options: Any) -> Tool:
    """Return a tool that runs `script`, a path relative to benchmarks/scripts."""
    script_path = SCRIPT_DIRECTORY / script

    def set_up(data: Dataset) -> Workload:
        interpreter = find_rscript() if script_path.suffix == ".R" else find_peer_python()
        request = {
            "script": str(script_path),
            "data_directory": str(data.store_columns()),
            "output_path": str(get_data_directory() / "response.json"),
            "warm_up_row_count": data.warm_up_row_count,
            "stopping_rules": STOPPING_RULES,
        }
        model = {key: getattr(data, key) for key in ["formula", "response", "numeric", "categorical", "intercept"]}
        command = [interpreter, str(SCRIPT_DIRECTORY / f"run{script_path.suffix}")]
        return Workload(partial(_run_script, command, request | model | options), dict)

    return Tool(name, role, set_up, warms_up=False)


def _run_script(command: list[str], request: dict[str, Any]) -> Timing:
    environment = os.environ | {"PYTHONPATH": str(SCRIPT_DIRECTORY.parents[1])}
    process = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True, env=environment)
    if process.returncode:
        error_type = PeerNotInstalledError if process.returncode == MISSING_PACKAGE_STATUS else RuntimeError
        raise error_type(" ".join(process.stderr.split())[-150:])
    response = json.loads(Path(request["output_path"]).read_text())
    answer = {name: np.array(values, float, ndmin=1) for name, values in response.pop("answer").items()}
    return Timing(result=answer, **response)
