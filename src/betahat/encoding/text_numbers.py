"""Prevent numbers that are stored as text from silently becoming a categorical."""

from collections.abc import Callable

from betahat.encoding.design import Design
from betahat.encoding.variables import Variable
from betahat.errors import BetahatError
from betahat.formula.syntax import quote_name
from betahat.linalg.types import Array
from betahat.sources.categorical import parse_number
lazy from betahat.encoding.preprocessing import find_added_levels

# Up to this many distinct numbers may be codes or grades.
_MAX_CODE_COUNT = 12


def check_text_numbers(
    design: Design, variable: Variable, levels: Array, locate_level: Callable[[str, str], str | None]
) -> str | None:
    """If `levels` are mostly numbers, raise if there are many, and return a note if there are few."""
    name = variable.node.value
    if variable.node.kind != "name" or levels.dtype != object or design.types[name].declared:
        return None
    if design.preprocessing:
        levels = levels[~find_added_levels(levels)]
    text_levels = []
    for level in levels.tolist():
        if parse_number(level) is None:
            text_levels.append(level)
            if len(text_levels) >= len(levels) / 2:
                return None
    if name in design.options.levels or len(levels) < 2:
        return None
    if not any(variable in term.variables and not term.absorbed for term in design.structure.terms):
        return None
    categorical_remedy = f"To treat it as a categorical, write C({quote_name(name)})."
    if len(levels) <= _MAX_CODE_COUNT:
        exception = f", apart from {text_levels[0]!r}" if text_levels else ""
        note = f"Column {name!r} holds numbers as text{exception}, and is used as a categorical."
        return f"{note} If that is meant, write C({quote_name(name)})."
    if not text_levels:
        raise BetahatError(
            f"Column {name!r} holds {len(levels):,} different numbers as text, such as {levels[0]!r}.",
            f"To treat it as a number, convert it or write I({quote_name(name)}). {categorical_remedy}",
            column=name,
        )
    location = locate_level(name, text_levels[0])
    raise BetahatError(
        f"Column {name!r} holds numbers, but also the text {text_levels[0]!r}{f' at {location}' if location else ''}.",
        f"Correct that value, and convert the column to numbers. {categorical_remedy}",
        column=name,
        location=location,
    )
