"""The flags that choose what a prediction is: its interval and its scale."""

from functools import wraps
from typing import Any

import click

from betahat.cli.options import Command


def prediction_flags(command: Command) -> Command:
    """The command receives `interval`, `level` and `original_scale`, with the meanings that they have in Python."""

    @click.option(
        "--interval",
        metavar="LEVEL",
        type=click.FloatRange(0, 1, min_open=True, max_open=True),
        help="Add the columns lower and upper, at a level such as 0.95.",
    )
    @click.option("--confidence", is_flag=True, help="Make the interval one for the mean, not for a new value.")
    @click.option("--original-scale", is_flag=True, help="Undo a log or square root of the response: the median.")
    @click.option("--mean", is_flag=True, help="With --original-scale, give the mean instead.")
    @wraps(command)
    def call_command(interval: float | None, confidence: bool, original_scale: bool, mean: bool, **values: Any) -> None:
        if confidence and interval is None:
            raise click.UsageError("--confidence needs a level, as in --interval 0.95.")
        if mean and not original_scale:
            raise click.UsageError("--mean goes with --original-scale.")
        kind = None if interval is None else "confidence" if confidence else "prediction"
        command(**values, interval=kind, level=interval or 0.95, original_scale="mean" if mean else original_scale)

    return call_command
