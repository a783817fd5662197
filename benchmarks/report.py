"""Print the table for docs/benchmarks.md from a run's JSON: python -m benchmarks.report run.json"""

import argparse
import json
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks.evaluation import Record
from benchmarks.tables import format_duration, format_table


def _format_range(values: Iterable[float | None], format_value: Callable[[float], str]) -> str:
    ordered = sorted(value for value in values if value is not None)
    return " to ".join(dict.fromkeys(map(format_value, ordered[:1] + ordered[-1:])))


def _format_ratio(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×"


def _format_job_row(job: Record) -> list[str]:
    """A range covers all of betahat's input types. Failures are listed, so that the table omits no loss."""
    subjects = [tool for tool in job["tools"] if tool["role"] == "betahat"]
    correct = [tool for tool in subjects if tool["status"] == "ok"]
    peer = next((tool for tool in job["tools"] if tool["tool"] == job["fastest_peer"]), None)
    times = [_format_range((tool["seconds"] for tool in correct), format_duration)]
    times += [f"{tool['tool']}: {tool['status']}" for tool in subjects if tool["status"] != "ok"]
    memory = [
        _format_range((tool["memory_mb"] for tool in tools), "{:,.0f}".format)
        for tools in [correct, [peer] * bool(peer)]
    ]
    return [
        job["job"],
        "; ".join(filter(None, times)),
        f"{peer['tool']} {format_duration(peer['seconds'])}" if peer else "",
        _format_range((tool["ratio"] for tool in correct), _format_ratio),
        (memory[0] or "-") + (f" / {memory[1]}" if memory[1] else ""),
    ]


def format_report(run: Record) -> str:
    # The accuracy record has no times, and so no fastest_peer.
    rows = [_format_job_row(job) for job in run["jobs"] if "fastest_peer" in job]
    table = format_table(["job", "betahat", "fastest correct peer", "speedup", "MB, betahat / peer"], rows, left=(0, 2))
    return table if run["scale"] == 1 else f"{table}\nRow counts are scaled by {run['scale']:g}.\n"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description="Print a run as one Markdown table.")
    parser.add_argument("run", type=Path, help="the file written by `python -m benchmarks --json`")
    arguments = parser.parse_args()
    try:
        run = json.loads(arguments.run.read_text())
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {arguments.run}: {error}")
    print(format_report(run), end="")


if __name__ == "__main__":
    main()
