"""betahat predict"""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

import betahat as bh
from betahat.atomic import open_output
from betahat.cli.console import check_outputs, queue_notes
from betahat.cli.options import reading_flags, threads_flag
from betahat.cli.prediction_flags import prediction_flags
lazy from betahat.cli.predicted_rows import OutputDialect, write_predictions
lazy from betahat.prediction.predictor import Predictor


@click.command(short_help="Add a saved model's predictions to a file's rows.")
@click.argument("model")
@click.argument("data")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, readable=False), default="-", help="The CSV or TSV file to write."
)
@prediction_flags
@threads_flag
@reading_flags
def predict(
    model: str,
    data: str,
    output: str,
    interval: str | None,
    level: float,
    original_scale: bool | str,
    threads: int | None,
    reading: dict[str, Any],
) -> None:
    """Write the rows of DATA as they are, followed by the columns `prediction` and `note`.

    MODEL comes from `betahat fit --save`. DATA is a file, directory, quoted glob or - (standard input). A row that
    cannot be predicted has a blank prediction, and its note says why. If no row can be predicted, the exit status is 1.

    \b
      betahat predict model.json new.csv --interval 0.95 -o priced.csv
    """
    predictor = Predictor(bh.load(model)._result, interval, level, original_scale)
    source = bh.read(data, **reading)
    check_outputs([output], [model, data, *source.paths])
    dialect = OutputDialect.from_source(source, Path(output))
    with nullcontext(sys.stdout.buffer) if output == "-" else open_output(output) as stream:
        queue_notes(write_predictions(predictor, source, dialect, stream, threads))
