"""betahat evaluate"""

import math
from dataclasses import replace
from typing import Any

import click

import betahat as bh
from betahat.cli.console import echo_json
from betahat.cli.options import json_flag, reading_flags, threads_flag
lazy from betahat.model.data import DataReference
lazy from betahat.prediction.metrics import compute_test_metrics


@click.command(short_help="Score a saved model on rows that have a response.")
@click.argument("model")
@click.argument("data")
@click.option(
    "--level",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    help="The level of the prediction intervals whose coverage is measured; by default 0.95.",
)
@click.option("--model-scale", is_flag=True, help="Do not undo a log or square root of the response.")
@json_flag
@threads_flag
@reading_flags
def evaluate(
    model: str, data: str, level: float, model_scale: bool, as_json: bool, threads: int | None, reading: dict[str, Any]
) -> None:
    """Print rmse, mae, r2, the coverage of prediction intervals, and the numbers of rows scored and unscored.

    MODEL comes from `betahat fit --save`. DATA is a file, directory, quoted glob or - (standard input).

    \b
      betahat evaluate model.json test.csv
    """
    result = bh.load(model)._result
    scan = DataReference().open_scan(result.estimate.design, bh.read(data, **reading), responses=True)
    metrics: dict[str, Any] = dict(compute_test_metrics(result, replace(scan, threads=threads), level, not model_scale))
    if as_json:
        echo_json(metrics)
        return
    for name, value in metrics.items():
        text = f"{value:,}" if isinstance(value, int) else "-" if math.isnan(value) else f"{value:,.6g}"
        click.echo(f"{name:<12}{text:>12}")
