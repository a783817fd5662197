"""betahat roll"""

import sys
from contextlib import nullcontext
from typing import Any

import click

import betahat as bh
from betahat.atomic import open_output
from betahat.cli.console import check_outputs
from betahat.cli.options import output_path, reading_flags, rolling_flags
lazy from betahat.formula.terms import parse_formula


@click.command(short_help="Fit a formula in a window that ends at each row.")
@click.argument("data")
@click.argument("formula")
@click.option("--window", metavar="ROWS|DURATION", help="Such as 60 or 90d. Without it, the window expands.")
@click.option("--by", metavar="COLUMN", multiple=True, help="Give each group its own windows. Repeatable.")
@click.option("--min-rows", metavar="N", type=click.IntRange(1), help="The fewest usable rows that a window needs.")
@click.option("-o", "--output", type=output_path, default="-", help="The CSV file to write.")
@rolling_flags
@reading_flags
def roll(
    data: str,
    formula: str,
    window: str | None,
    by: tuple[str, ...],
    min_rows: int | None,
    output: str,
    options: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Write a CSV row for each row of DATA: the coefficients of its window, their standard errors, n and r2.

    \b
      betahat roll returns.csv "ret ~ market" --window 60 --time date --by ticker -o betas.csv
    """
    if len(parse_formula(formula).responses) > 1:
        raise click.UsageError("roll writes one table, so FORMULA must have one response.")
    source = bh.read(data, **reading)
    check_outputs([output], [data, *source.paths])
    length = int(window) if window and window.isdecimal() else window
    table = bh.fit_rolling(formula, source, length, by=by or None, min_rows=min_rows, **options)
    with nullcontext(sys.stdout.buffer) if output == "-" else open_output(output) as stream:
        for index, rows in enumerate(table.fill_nan(None).iter_slices()):
            stream.write(rows.write_csv(include_header=not index).encode())
