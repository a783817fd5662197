"""The condition of the option `subset`."""

from functools import lru_cache
from typing import NamedTuple

from betahat.formula.parser import parse_expression
from betahat.formula.shifts import Shift, extract_shifts
from betahat.formula.syntax import Node


class Subset(NamedTuple):
    condition: Node
    shifts: dict[str, Shift]


@lru_cache(maxsize=256)
def parse_subset(text: str) -> Subset:
    shifts: dict[str, Shift] = {}
    return Subset(extract_shifts(parse_expression(text, is_formula=False), shifts), shifts)
