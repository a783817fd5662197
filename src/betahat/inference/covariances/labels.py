"""The columns that assign rows to clusters, entities and periods."""

import re

import numpy as np

from betahat.accumulation.sparse_group_table import number_groups
from betahat.errors import BetahatError, Option
from betahat.inference.training import FittedRows
from betahat.sources.categorical import Categorical, format_level_names


def split_interaction(text: str) -> list[str]:
    """Return the columns of `a^b`. A name that contains ^ goes in backticks."""
    if "^" not in text:
        return [text]
    return [name.strip().strip("`") for name in re.findall(r"(?:`[^`]*`|[^^])+", text)] or [text]


def read_labels(role: str, name: str, rows: FittedRows) -> Categorical:
    labels = rows.read_column(name).get_categorical(name)
    if labels.has_missing():
        location = rows.inputs.format_location(int(labels.codes.argmin()))
        raise BetahatError(
            f"The {role} column {name!r} has a missing value at {location}, which the fit uses.",
            t"Give {Option('vcov')} to the fit itself, which then drops such rows.",
            column=name,
            location=location,
        )
    return labels


def read_clusters(text: str, rows: FittedRows) -> Categorical:
    """Read a cluster column, or the combinations of several. A cluster has the same label in every chunk."""
    factors = [read_labels("cluster", name, rows) for name in split_interaction(text)]
    if len(factors) == 1:
        return factors[0]
    codes, first_rows = number_groups(factors)
    names = (format_level_names(factor.levels[factor.codes[first_rows]]) for factor in factors)
    return Categorical(codes, np.array(list(map(repr, zip(*names, strict=True))), dtype=object))
