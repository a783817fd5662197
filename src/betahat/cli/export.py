"""betahat export"""

import click

import betahat as bh
from betahat.cli.prediction_flags import prediction_flags


@click.command(short_help="Print a saved model as a SQL query.")
@click.argument("model")
@click.option(
    "--sql",
    "dialect",
    metavar="[DIALECT]",
    is_flag=False,
    flag_value="duckdb",
    default="duckdb",
    help="duckdb (the default), postgres, sqlite, spark, bigquery or snowflake.",
)
@click.option("--table", default="data", show_default=True, help="The table or view to read, such as sales.houses.")
@prediction_flags
def export(
    model: str, dialect: str, table: str, interval: str | None, level: float, original_scale: bool | str
) -> None:
    """Print a query for the rows of a table, followed by the column `prediction`.

    MODEL comes from `betahat fit --save`. The prediction is NULL where `betahat predict` leaves it blank.

    \b
      betahat export model.json --sql postgres --table houses > predict.sql
    """
    click.echo(bh.load(model).to_sql(table, dialect, interval, level, original_scale), color=True)
