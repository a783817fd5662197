"""betahat select"""

from typing import Any

import click

import betahat as bh
from betahat.cli.console import check_outputs, echo_json, queue_notes
from betahat.cli.fit import build_json_record, format_summary
from betahat.cli.options import fold_flags, json_flag, output_path, reading_flags, unpenalized_model_flags


@click.command(short_help="Select the terms of a formula, and fit them.")
@click.argument("data")
@click.argument("formula")
@click.option(
    "--method",
    type=click.Choice(["forward", "backward", "best"]),
    default="forward",
    show_default=True,
    help="Add terms, remove terms, or search all subsets.",
)
@click.option(
    "--criterion",
    type=click.Choice(["cv", "bic", "aic"]),
    default="cv",
    show_default=True,
    help="The cross-validated error, or an information criterion.",
)
@fold_flags
@json_flag
@click.option("--save", type=output_path, help="Write the model as JSON, for `betahat predict`.")
@unpenalized_model_flags
@reading_flags
def select(
    data: str,
    formula: str,
    method: Any,
    criterion: Any,
    as_json: bool,
    save: str | None,
    fold_options: dict[str, Any],
    options: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Select whole terms of FORMULA on DATA, and print the fit of those terms.

    \b
      betahat select diamonds.csv "log(price) ~ ." --method best --criterion bic --save model.json
    """
    if save == "-":
        raise click.UsageError("--save needs a file.")
    source = bh.read(data, **reading)
    check_outputs([save], [data, *source.paths])
    fit = bh.select_terms(formula, source, method, criterion, **fold_options, **options)
    if save:
        fit.save(save)
    if as_json:
        echo_json(build_json_record(fit))
    else:
        click.echo(format_summary(fit))
    queue_notes(fit.notes)
