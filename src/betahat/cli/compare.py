"""betahat compare"""

from typing import Any

import click

import betahat as bh
from betahat.cli.console import echo_json
from betahat.cli.options import fold_flags, json_flag, model_flags, reading_flags
from betahat.cli.tables import format_comparison


@click.command(short_help="Compare formulas by cross-validation.")
@click.argument("data")
@click.argument("formulas", metavar="FORMULA FORMULA...", nargs=-1, required=True)
@fold_flags
@json_flag
@model_flags
@reading_flags
def compare(
    data: str,
    formulas: tuple[str, ...],
    as_json: bool,
    fold_options: dict[str, Any],
    options: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Cross-validate formulas on the same rows and folds of DATA, with errors in the response's own units.

    \b
      betahat compare diamonds.csv "price ~ carat" "log(price) ~ log(carat) + cut"
    """
    source = bh.read(data, **reading)
    table = bh.compare(list(formulas), source, **fold_options, **options)
    if as_json:
        echo_json(table.to_dicts())
    else:
        click.echo(format_comparison(table))
