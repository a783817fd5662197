"""Draw the headline chart from a run's JSON: python -m benchmarks.chart run.json chart.svg"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

from benchmarks.evaluation import Record
from benchmarks.tables import format_duration

LABELS = {
    "headline/200-formula": "200 rows, by formula",
    "headline/3Mx13": "3M rows × 13 columns",
    "headline/800kx61": "800k × 61",
    "headline/150kx333": "150k × 333",
    "headline/diamonds": "2.5M rows, 3 categoricals",
    "dense/ill-conditioned": "4M × 10, ill-conditioned",
    "files/parquet-20M": "20M rows from Parquet",
    "features/fit_by": "50,000 separate fits",
    "features/absorbed": "50,000 absorbed levels",
}
# Mid-tones on no background: a page's theme need not be the one that an image's media queries see.
BLUE, GREY, TEXT_COLOUR = "#2f81f7", "#9aa3ad", "#737d88"
WIDTH, LEFT, MAX_BAR_LENGTH, TOP, ROW_HEIGHT, BAR_HEIGHT = 720, 180, 380, 52, 42, 14


class ChartRow(NamedTuple):
    label: str
    betahat_seconds: float
    peer: str
    peer_seconds: float


def build_chart_rows(run: Record) -> list[ChartRow]:
    """Pair betahat with each job's fastest correct peer. Each tool uses its fastest input type."""
    jobs, chart_rows = {job["job"]: job for job in run["jobs"]}, []
    for name, label in LABELS.items():
        tools = [tool for tool in jobs.get(name, {}).get("tools", []) if tool["status"] == "ok"]
        subjects, peers = ([tool for tool in tools if tool["role"] == role] for role in ["betahat", "peer"])
        if subjects and peers:
            peer = min(peers, key=lambda tool: tool["seconds"])
            min_seconds = min(tool["seconds"] for tool in subjects)
            chart_rows.append(ChartRow(label, min_seconds, peer["tool"].partition(",")[0], peer["seconds"]))
    return chart_rows


def _render_text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(text)}</text>'


def _render_bar(y: int, fraction: float, colour: str, text: str, attributes: str = "") -> str:
    length = max(1.5, MAX_BAR_LENGTH * fraction)
    bar = f'<rect x="{LEFT}" y="{y}" width="{length:.1f}" height="{BAR_HEIGHT}" rx="2" fill="{colour}"/>'
    return bar + _render_text(LEFT + length + 7, y + BAR_HEIGHT - 3, text, f'font-size="12" {attributes}')


def _render_row(row: ChartRow, y: int) -> str:
    max_seconds, ratio = max(row.betahat_seconds, row.peer_seconds), row.peer_seconds / row.betahat_seconds
    speed = f"{ratio:.{0 if ratio >= 10 else 1}f}× as fast"
    return (
        _render_text(LEFT - 12, y + BAR_HEIGHT + 5, row.label, 'text-anchor="end"')
        + _render_bar(
            y,
            row.betahat_seconds / max_seconds,
            BLUE,
            f"{format_duration(row.betahat_seconds)}, {speed}",
            f'fill="{BLUE}" font-weight="600"',
        )
        + _render_bar(
            y + BAR_HEIGHT + 2, row.peer_seconds / max_seconds, GREY, f"{row.peer} {format_duration(row.peer_seconds)}"
        )
    )


def render_svg(run: Record) -> str:
    rows = build_chart_rows(run)
    if not rows:
        raise ValueError("The run has no headline job in which betahat and a peer both finished.")
    height = TOP + ROW_HEIGHT * len(rows) + 20
    scale_note = "" if run["scale"] == 1 else f" Rows scaled by {run['scale']:g}."
    title = f'Time to fit: <tspan fill="{BLUE}">betahat</tspan> and the fastest peer that gives the right answer'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}" '
        f'role="img" font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="{TEXT_COLOUR}">',
        "<title>Time to fit: betahat and the fastest peer</title>",
        f'<text x="8" y="26" font-size="15" font-weight="600">{title}</text>',
        *(_render_row(row, TOP + ROW_HEIGHT * i) for i, row in enumerate(rows)),
        _render_text(8, height - 8, f"Each pair has its own scale. {run['hardware']}.{scale_note}", 'font-size="11"'),
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description="Draw the headline chart.")
    parser.add_argument("run", type=Path, help="what `python -m benchmarks --json` wrote")
    parser.add_argument("output", type=Path, help="the SVG file to write")
    arguments = parser.parse_args()
    try:
        arguments.output.write_text(render_svg(json.loads(arguments.run.read_text())), "utf-8")
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
