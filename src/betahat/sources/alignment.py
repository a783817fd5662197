"""Columns that are passed separately are paired by position, which must agree with any pandas index that they have."""

from collections.abc import Mapping
from typing import Any

from betahat.errors import BetahatError


def is_pandas(values: Any) -> bool:
    return hasattr(values, "iloc")


def check_indexes(indexes: Mapping[str, Any]) -> Any:
    """Return the index that these arguments share, or None if there are none."""
    named_indexes = list(indexes.items())
    for name, index in named_indexes[1:]:
        if not index.equals(named_indexes[0][1]):
            raise BetahatError(
                f"{named_indexes[0][0]} and {name} have different pandas indexes, so their rows may not correspond.",
                f"Pair them by label with .reindex(), or by position by calling .to_numpy() on {name}.",
            )
    return named_indexes[0][1] if named_indexes else None
