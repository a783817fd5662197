"""betahat fit"""

from contextlib import nullcontext
from typing import Any

import click

import betahat as bh
from betahat.cli.console import check_outputs, echo_json, queue_notes
from betahat.cli.messages import format_message
from betahat.cli.options import fitting_flags, json_flag, output_path, reading_flags
from betahat.cli.tables import format_frame
lazy from betahat.execution.dask import connect_cluster
lazy from betahat.formula.terms import parse_formula
lazy from betahat.model.tabulating import get_table_extension
lazy from betahat.presentation.text.summary import format_text_summary

_STATISTIC_NAMES = (
    *("formula", "n", "n_dropped", "rank", "df_resid", "aliased", "rss", "loss", "sigma", "r2", "adj_r2"),
    *("f", "f_p", "loglik", "aic", "bic", "digits", "ridge", "lasso"),
)


@click.command(short_help="Fit a formula to a file and print the summary.")
@click.argument("data")
@click.argument("formulas", metavar="FORMULA...", nargs=-1, required=True)
@json_flag
@click.option("--save", type=output_path, help="Write the model as JSON, for `betahat predict`.")
@click.option("--report", type=output_path, help="Write an HTML report that works offline.")
@click.option("--table", type=output_path, help="Write the fits side by side, as .tex, .md, .html, .docx or .txt.")
@click.option("--by", metavar="COLUMN", multiple=True, help="Fit each group by itself. Repeatable.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster whose workers can read the files.")
@fitting_flags
@reading_flags
def fit(
    data: str,
    formulas: tuple[str, ...],
    as_json: bool,
    save: str | None,
    report: str | None,
    table: str | None,
    by: tuple[str, ...],
    scheduler: str | None,
    options: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Fit each FORMULA to DATA, which is a file, a directory, a glob in quotes, or - for standard input.

    \b
      betahat fit diamonds.csv "price ~ carat + cut"
      betahat fit diamonds.csv "log(price) ~ bs(carat, df=5)" --vcov HC3 --save model.json
      betahat fit "sales/*.parquet" "sales ~ price | store" --vcov cluster:store
      betahat fit diamonds.csv "price ~ carat" "price ~ carat | cut" --table table.tex
    """
    has_several_responses = max(len(parse_formula(formula).responses) for formula in formulas) > 1
    is_tabulated = bool(table) or len(formulas) > 1
    if (save or report) and (by or has_several_responses or len(formulas) > 1):
        raise click.UsageError(
            "--save and --report are for one model, so not for --by or for several responses or formulas."
        )
    if by and is_tabulated:
        raise click.UsageError("--by prints a table of its own, so it takes one formula and no --table.")
    if table:
        get_table_extension(table)
    if by and {"ridge", "lasso", "l1_ratio"} & set(options):
        raise click.UsageError("--by gives plain least squares. Leave out the penalty.")
    if "-" in (save, report) or (save and save == report) or (table and table in (save, report)):
        raise click.UsageError("--table, --save and --report each need a file of their own.")
    if scheduler and data == "-":
        raise click.UsageError("A cluster cannot read standard input. Name files that its workers can read.")
    files = bh.read(data, **reading)
    check_outputs([save, report, table], [data, *files.paths])
    with nullcontext(files) if scheduler is None else connect_cluster(files, scheduler) as source:
        # For each formula a Fit or a table, or for several responses a dict of them.
        outputs: list[Any] = [
            bh.fit_by(formula, source, list(by), **options) if by else bh.fit(formula, source, **options)
            for formula in formulas
        ]
        fitted = outputs[0]
        if save:
            fitted.save(save)
        if report:
            fitted.report(report)
    results = fitted if has_several_responses else {"": fitted}
    if is_tabulated:
        fits = [fit for output in outputs for fit in (output.values() if isinstance(output, dict) else [output])]
        results = {f"({number})": fit for number, fit in enumerate(fits, 1)}
        if table:
            bh.tabulate_fits(results).save(table)
    if as_json and len(formulas) > 1:
        echo_json(list(map(build_json_record, results.values())))
    elif as_json:
        results = fitted if has_several_responses else {"": fitted}
        records = {
            response: result.to_dicts() if by else build_json_record(result) for response, result in results.items()
        }
        echo_json(records if has_several_responses else records[""])
    elif by:
        tables = (
            f"{response}\n{format_frame(result, len(by) + 1)}".lstrip("\n") for response, result in results.items()
        )
        click.echo("\n\n".join(tables))
    elif is_tabulated:
        click.echo(bh.tabulate_fits(results))
    else:
        click.echo("\n\n".join(map(format_summary, results.values())))
    if not by:
        queue_notes(text for result in results.values() for text in result.notes)


def format_summary(fit: bh.Fit) -> str:
    return format_text_summary(fit._result, notes=False, full_table_name="--json")


def build_json_record(fit: bh.Fit) -> dict[str, Any]:
    record = {name: getattr(fit, name) for name in _STATISTIC_NAMES} | {"vcov": str(fit.vcov)}
    record |= {name: dict(getattr(fit, name)) for name in ("coef", "se", "t", "p")}
    return record | {"notes": list(map(format_message, fit.notes))}
