"""Every tool's correct digits on NIST's certified linear problems, with default settings."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import datasets
from benchmarks.data import Dataset, get_shared_directory
from benchmarks.evaluation import Record
from benchmarks.jobs import Tool
from benchmarks.measurement import run_measurement
from benchmarks.results import Answer, Measurement, PeerNotInstalledError
from benchmarks.tables import format_table
from benchmarks.timing import time_once
from benchmarks.tools import peers, subject

NAME = "accuracy/nist"
TOOLS = [
    subject.build_fit_tool("Polars").rename("betahat"),
    peers.polars_ds,
    peers.sklearn,
    peers.ridge,
    peers.glum.map_dataset(datasets.materialize_derived),
    # statsmodels formulas have no poly(), so it receives the powers as columns.
    peers.statsmodels.map_dataset(datasets.materialize_derived),
    # R's formulas do not accept raw=True, so it receives the powers as separate terms.
    peers.r_lm.map_dataset(lambda data: data.replace(terms=None)),
]
DEGREES = {"Norris": 1, "Pontius": 2, "NoInt1": 1, "NoInt2": 1, "Filip": 10, "Longley": 1} | {
    f"Wampler{number}": 5 for number in range(1, 6)
}
TARGETS = {"worst": 13, "mean": 14, "worst se": 12}


def get_nist_directory() -> Path:
    return get_shared_directory() / "data/nist/lls"


def count_correct_digits(values: Any, certified: np.ndarray) -> float:
    """Return the digits of the worst entry, from 0 to 15. The error is absolute where the certified value is zero."""
    if np.shape(values) != certified.shape or not np.isfinite(values).all():
        return 0.0
    errors = np.abs(values - certified) / np.where(certified, np.abs(certified), 1)
    return abs(float(np.log10(np.clip(errors.max(), 1e-15, 1))))


def _load_problem(name: str) -> tuple[Dataset, Answer]:
    path, degree = get_nist_directory() / f"{name}.dat", DEGREES[name]
    coef, se = np.array(re.findall(r"^\s*B\d+\s+(\S+)\s+(\S+)", path.read_text(), re.MULTILINE), dtype=float).T
    y, *xs = np.loadtxt(path, skiprows=60).T.copy()
    inputs = {f"x{i}": x for i, x in enumerate(xs)}
    data = Dataset(
        name,
        lambda _: inputs | {"y": y},
        len(y),
        list(inputs),
        derived={f"I(x0**{k})": lambda column, k=k: column("x0") ** k for k in range(2, degree + 1)},
        terms=f"poly(x0, {degree}, raw=True)" if degree > 1 else None,
        intercept=not name.startswith("NoInt"),
    )
    return data, {"coef": coef, "se": se}


def _measure_digits(tool: Tool) -> Measurement:
    digits: dict[str, dict[str, float]] = {"coef": {}, "se": {}}
    failed_problems = []
    for name in DEGREES:
        data, certified = _load_problem(name)
        try:
            workload = tool.set_up(data)
            answer = workload.read(time_once(workload.run).result)
        except PeerNotInstalledError, ModuleNotFoundError:
            raise
        except Exception:
            answer = {"coef": []}
            failed_problems.append(name)
        for kind, values in answer.items():
            if kind in certified:
                digits[kind][name] = count_correct_digits(values, certified[kind])
    return Measurement(
        tool.name, tool.role, remark=f"raised on {', '.join(failed_problems)}" if failed_problems else "", answer=digits
    )


def _build_record(measurement: Measurement) -> Record:
    record = {name: getattr(measurement, name) for name in ["tool", "role", "status", "remark"]}
    if measurement.status != "ok":
        return record | {"digits": {}, "targets": []}
    coef, se = (list(measurement.answer[kind].values()) for kind in ["coef", "se"])
    overall = {"worst": min(coef), "mean": sum(coef) / len(coef)} | ({"worst se": min(se)} if se else {})
    measured_digits = {name: overall.get(name, 0) for name in TARGETS if measurement.role == "betahat"}
    targets = [
        {"target": f"{name} ≥ {TARGETS[name]} digits", "measured": value, "margin": value / TARGETS[name]}
        | {"met": value >= TARGETS[name]}
        for name, value in measured_digits.items()
    ]
    return record | {"digits": measurement.answer["coef"] | overall, "targets": targets}


def measure_accuracy(tools: Sequence[Tool]) -> Record:
    return {
        "job": NAME,
        "tools": [_build_record(run_measurement(tool, partial(_measure_digits, tool))) for tool in tools],
    }


def format_digits_table(job: Record) -> str:
    tools = job["tools"]
    table_rows = [
        [name, *(f"{tool['digits'][name]:.1f}" if name in tool["digits"] else "" for tool in tools)]
        for name in [*DEGREES, *TARGETS]
    ]
    counts = [sum(tool["digits"].get(name, 0) >= 13 for name in DEGREES) for tool in tools]
    table_rows.append(
        ["problems at 13 or more", *(str(n) if t["digits"] else "" for n, t in zip(counts, tools, strict=True))]
    )
    notes = [f"- {tool['tool']}: {tool['remark']}\n" for tool in tools if tool["remark"]]
    notes += [
        f"- betahat, {target['target']}: {'met' if target['met'] else '**MISSED**'}\n"
        for tool in tools
        for target in tool["targets"]
    ]
    digits = format_table(["problem", *(tool["tool"] for tool in tools)], table_rows, left=[0])
    return f"## {NAME} (correct digits of the worst coefficient)\n\n{digits}\n{''.join(notes)}"
