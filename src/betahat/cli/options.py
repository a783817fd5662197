"""Flags that several commands take. Each group reaches its command as one dict of the options that were set."""

import csv
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

lazy from betahat.inference.covariances import parse_vcov

Command = Callable[..., None]


def _group_flags(name: str, flags: dict[str, dict[str, Any]]) -> Callable[[Command], Command]:
    keys = [flag.replace("-", "_") for flag in flags]

    def add_flags(command: Command) -> Command:
        @wraps(command)
        def call_command(**values: Any) -> None:
            set_options = {key: value for key in keys if (value := values.pop(key)) not in (None, (), {})}
            command(**values, **{name: set_options})

        for flag, settings in reversed(flags.items()):
            click.option(f"--{flag}", **settings)(call_command)
        return call_command

    return add_flags


def _parse_vcov(text: str) -> Any:
    """Defer the lazy import until the flag is used."""
    return parse_vcov(text)


def _parse_penalty(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is neither a number nor auto.") from None


def _parse_levels(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[str]]:
    orders = {name: _split_csv(levels) for name, _, levels in (text.partition("=") for text in texts)}
    if len(orders) < len(texts) or not all(orders.values()):
        raise click.BadParameter("Give each column once, with its levels, as in cut=Fair,Good,Ideal.")
    return orders


def _split_csv(text: str) -> list[str]:
    """Split at commas. An item that contains one must be double-quoted."""
    return [item.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for item in row]


reading_flags = _group_flags(
    "reading",
    {
        "separator": {"metavar": "CHAR", "help": r"The character between fields; \t for a tab."},
        "decimal": {"metavar": "CHAR", "help": "The decimal mark: a point or a comma."},
        "thousands": {"metavar": "CHAR", "help": "The mark that groups digits."},
        "strip": {"metavar": "SIGNS", "help": "Signs to drop from numbers, such as '$%'."},
        "encoding": {"metavar": "NAME", "help": "The encoding of text that is not UTF-8, such as cp1252."},
        "na": {"metavar": "VALUE", "multiple": True, "help": "One more value that means missing. Repeatable."},
        "skip-rows": {"metavar": "N", "type": click.IntRange(0), "help": "The number of lines above the header."},
        "n-rows": {"metavar": "N", "type": click.IntRange(1), "help": "The number of rows to read from each file."},
        "totals": {"type": click.Choice(["skip", "keep"]), "help": "What to do with rows of totals."},
        "sheet": {"metavar": "NAME", "help": "A workbook's sheet, by name or by position from 0."},
        "date-order": {"type": click.Choice(["dmy", "mdy"]), "help": "The order in dates such as 01/02/2024."},
        "date-format": {"metavar": "PATTERN", "help": "A strftime pattern for other dates."},
        "value-labels": {"metavar": "yes|no", "type": bool, "help": "Whether to apply Stata, SPSS and SAS labels."},
        "format": {"metavar": "NAME", "help": "Such as csv, xlsx or parquet, if the extension does not tell."},
    },
)

_THREADS_SETTINGS: dict[str, Any] = {
    "metavar": "N",
    "type": click.IntRange(1),
    "help": "The number of threads; by default one per core.",
}
_MODEL_FLAGS: dict[str, dict[str, Any]] = {
    "ridge": {"metavar": "NUMBER|auto", "type": _parse_penalty, "help": "A penalty on the standardised coefficients."},
    "lasso": {"metavar": "NUMBER|auto", "type": _parse_penalty, "help": "A penalty that sets some coefficients to 0."},
    "l1-ratio": {"metavar": "FRACTION", "type": float, "help": "Below 1, makes --lasso an elastic net."},
    "weights": {"metavar": "COLUMN", "help": "Precision weights, as in R."},
    "freq": {"metavar": "COLUMN", "help": "How often each row occurs."},
    "levels": {
        "metavar": "COLUMN=A,B,...",
        "multiple": True,
        "callback": _parse_levels,
        "help": "The order of a categorical's levels, baseline first. Repeatable.",
    },
    "subset": {"metavar": "CONDITION", "help": "The rows to use, such as 'year >= 1990'."},
    "entity": {"metavar": "COLUMN", "help": "The units of a panel, such as firms."},
    "missing": {
        "type": click.Choice(["drop", "raise", "impute"]),
        "help": "Drop incomplete rows (the default), fail, or fill in missing predictors.",
    },
    "threads": _THREADS_SETTINGS,
}
_TIME_SETTINGS: dict[str, Any] = {"metavar": "COLUMN", "help": "The periods of a panel or a series."}
_VCOV_SETTINGS: dict[str, Any] = {
    "metavar": "KIND",
    "type": _parse_vcov,
    "help": "Standard errors: classical, HC0 to HC3, cluster:firm, cluster:firm,year, CR2:firm, CR3:firm, or, for "
    "four lags, HAC:4 or DK:4.",
}

threads_flag = click.option("--threads", **_THREADS_SETTINGS)
model_flags = _group_flags("options", _MODEL_FLAGS)
unpenalized_model_flags = _group_flags(
    "options", {flag: settings for flag, settings in _MODEL_FLAGS.items() if flag not in ("ridge", "lasso", "l1-ratio")}
)
fold_flags = _group_flags(
    "fold_options",
    {
        "folds": {
            "metavar": "N",
            "type": click.IntRange(2),
            "default": 10,
            "show_default": True,
            "help": "How many folds.",
        },
        "seed": {
            "metavar": "N",
            "type": click.IntRange(0),
            "default": 0,
            "show_default": True,
            "help": "Seeds the shuffle.",
        },
        "time": {"metavar": "COLUMN", "help": "Predict each period of this column from the earlier ones."},
        "groups": {"metavar": "COLUMN", "help": "Keep each group of this column in one fold."},
        "shuffle": {"is_flag": True, "help": "Assign rows to folds at random, even with a date predictor."},
    },
)
fitting_flags = _group_flags("options", {"vcov": _VCOV_SETTINGS, "time": _TIME_SETTINGS} | _MODEL_FLAGS)
rolling_flags = _group_flags(
    "options",
    {"time": {"metavar": "COLUMN", "help": "The column that orders the rows."}}
    | {flag: _MODEL_FLAGS[flag] for flag in ("weights", "freq", "levels", "subset", "entity", "missing", "threads")},
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print strict JSON, with null for NaN.")
output_path = click.Path(dir_okay=False, readable=False)
