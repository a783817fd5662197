"""Format records as Markdown tables, padded to align in a terminal."""

from collections.abc import Sequence

from benchmarks.evaluation import Record

_TARGET_LABELS = {True: "met", False: "**MISSED**", None: "not measured"}


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]], left: Sequence[int] = (0, -1)) -> str:
    """Align the columns at the indices in `left` to the left, and the rest to the right."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    is_left_aligned = [i in left or i - len(widths) in left for i in range(len(widths))]
    rule = [
        "-" * (width - 1) + ("-" if is_left else ":") for width, is_left in zip(widths, is_left_aligned, strict=True)
    ]

    def format_row(fields: Sequence[str]) -> str:
        padded = (
            (str.ljust if is_left else str.rjust)(field.replace("|", "\\|"), width)
            for field, width, is_left in zip(fields, widths, is_left_aligned, strict=True)
        )
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(format_row, [header, rule, *rows])) + "\n"


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.001 else f"{value:.4f}"


def format_duration(seconds: float) -> str:
    if seconds < 0.001:
        return f"{format_number(seconds * 1e6)} µs"
    return f"{format_number(seconds)} s" if seconds >= 1 else f"{format_number(seconds * 1000)} ms"


def format_heading(run: Record) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    scale_note = "" if run["scale"] == 1 else f" Rows are scaled by {run['scale']:g}, so the targets do not apply."
    return (
        f"# Benchmarks\n\n{run['hardware']}. {versions}.\n\n"
        "Times are the minimum of several runs. Memory is the peak beyond the data, or the process's peak if the "
        "tool is a command. Speedup is over the fastest peer with a correct answer. Error is the relative "
        f"difference from the answer that the heading names.{scale_note}\n"
    )


def _format_target_result(result: Record) -> str:
    measured = "" if result["measured"] is None else f" ({format_number(result['measured'])})"
    return f"{result['target']}: {_TARGET_LABELS[result['met']]}{measured}"


def _format_remarks(tool: Record) -> str:
    if tool["status"] != "ok":
        return f"{tool['status']}: {tool['remark'][:160]}"
    return "baseline" if tool["role"] == "baseline" else "; ".join(map(_format_target_result, tool["targets"]))


def format_job_table(job: Record) -> str:
    formats = {
        "seconds": format_duration,
        "memory_mb": "{:,.0f} MB".format,
        "output_mb": lambda megabytes: f"{format_number(megabytes)} MB",
        "ratio": lambda ratio: f"{format_number(ratio)}×",
        "difference": "{:.0e}".format,
    }
    rows = [
        [
            tool["tool"],
            *("" if tool[key] is None else format_value(tool[key]) for key, format_value in formats.items()),
            _format_remarks(tool),
        ]
        for tool in job["tools"]
    ]
    checked = f"checked against {job['checked_against']}" if job["checked_against"] else "answers not compared"
    title = f"## {job['job']} ({job['row_count']:,} rows; {checked})"
    return f"{title}\n\n{format_table(['tool', 'time', 'memory', 'output', 'speedup', 'error', 'targets'], rows)}"


def format_summary(jobs: Sequence[Record]) -> str:
    """Count the targets, and list betahat's failures and then its misses, the worst first."""
    subjects = [(job["job"], tool) for job in jobs for tool in job["tools"] if tool["role"] == "betahat"]
    results = [(job, tool["tool"], result) for job, tool in subjects for result in tool["targets"]]
    met = [result["met"] for *_, result in results]
    failures = [[job, tool["tool"], _format_remarks(tool)] for job, tool in subjects if tool["status"] != "ok"]
    missed = sorted((entry for entry in results if entry[2]["met"] is False), key=lambda entry: entry[2]["margin"])
    rows = failures + [[job, tool, _format_target_result(result)] for job, tool, result in missed]
    counts = (
        f"## Summary\n\nTargets: {met.count(True)} met, {met.count(False)} missed, {met.count(None)} not measured. "
        f"Runs of betahat that failed or were wrong: {len(failures)}.\n"
    )
    return counts + (f"\n{format_table(['job', 'tool', 'shortfall'], rows, left=(0, 1, 2))}" if rows else "")
