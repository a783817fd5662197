"""The effects after the bar: `store`, `factor(id)`, `region^year`, `region:year` and `state[year]`."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from betahat.encoding.dates import DATE_FUNCTIONS
from betahat.encoding.expressions import TransformStates
from betahat.encoding.inputs import Inputs
from betahat.encoding.variables import Variable
from betahat.formula.syntax import Node
from betahat.linalg.factorize import factorize_keys
from betahat.sources.categorical import Categorical
from betahat.sources.source import ColumnType
from betahat.sources.temporal import format_levels

_SYNTAX = "After the bar come the categoricals to absorb, as in 'y ~ x | store + region^year + state[year]'."


class AbsorbedEffect(NamedTuple):
    factor: Variable
    slopes: tuple[Variable, ...]  # the numbers that have a coefficient in each level


@dataclass(frozen=True, eq=False)
class CrossedVariable(Variable):
    """A categorical with a level for each combination that occurs of the levels of `components`."""

    components: tuple[Variable, ...] = ()

    @property
    def column(self) -> None:
        return None

    def compute_categorical(self, inputs: Inputs, states: TransformStates) -> Categorical:
        """Levels are text, such as 'north:2020', so that every chunk and saved model agrees on them."""
        parts = [component.compute_categorical(inputs, states) for component in self.components]
        codes = np.zeros(inputs.row_count, np.int32)
        for part in parts:
            codes, first_rows = factorize_keys(codes.astype(np.int64) * (len(part.levels) + 1) + part.codes.astype(int))
        names = [
            _escape_levels(part, inputs.types.get(component.column or ""))[part.codes[first_rows]].tolist()
            for component, part in zip(self.components, parts, strict=True)
        ]
        levels = np.array(list(map(":".join, zip(*names, strict=True))), dtype=object)
        is_missing = np.logical_or.reduce([part.codes[first_rows] < 0 for part in parts])
        return Categorical(codes, levels).drop_levels(is_missing)


def _escape_levels(part: Categorical, column_type: ColumnType | None) -> np.ndarray:
    """Return the names of the levels with their separators escaped, followed by one for the code -1."""
    names = [name.replace("\\", "\\\\").replace(":", "\\:") for name in format_levels(part.levels, column_type)]
    return np.array([*names, ""], dtype=object)


def split_crossed_level(level: str) -> list[str]:
    """Return the name of each component's level."""
    parts = re.findall(r"((?:\\.|[^\\:])*):", level + ":", re.DOTALL)
    return [re.sub(r"\\(.)", r"\1", part) for part in parts]


def list_components(factor: Variable) -> tuple[Variable, ...]:
    return factor.components if isinstance(factor, CrossedVariable) else (factor,)


def parse_absorbed_effect(node: Node) -> AbsorbedEffect:
    nodes, slopes = _split_effect(node)
    components = tuple(map(_build_factor, dict.fromkeys(nodes)))
    if len(components) == 1:
        return AbsorbedEffect(components[0], tuple(map(_build_slope, dict.fromkeys(slopes))))
    if binned := next((component for component in components if component.basis), None):
        raise binned.node.build_error("bins() cannot be part of an absorbed interaction.", "Store the bin as a column.")
    label = ":".join(component.label for component in components)
    factor = CrossedVariable(node, label, (), categorical=True, components=components)
    return AbsorbedEffect(factor, tuple(map(_build_slope, dict.fromkeys(slopes))))


def _split_effect(node: Node) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
    """Return the crossed categoricals and the slopes. As in fixest, `a^b[x]` means `(a^b)[x]`."""
    if node.kind == "group":
        return _split_effect(node.children[0])
    if node.kind == "subscript":
        factors, slopes = _split_effect(node.children[0])
        return factors, (*slopes, *node.children[1:])
    if node.kind == "binary" and node.value in ("**", ":"):
        (left, left_slopes), (right, right_slopes) = map(_split_effect, node.children)
        return (*left, *right), (*left_slopes, *right_slopes)
    return (node,), ()


def _build_factor(node: Node) -> Variable:
    if node.kind != "name" and not node.is_call_to("C", "bins", *DATE_FUNCTIONS):
        raise node.build_error(_SYNTAX)
    return replace(Variable.from_node(node, ()), categorical=True, contrast="treatment")


def _build_slope(node: Node) -> Variable:
    if node.kind == "list":
        raise node.build_error("Absorbed slopes always come with an effect for each level.", "Write state[year].")
    variable = Variable.from_node(node, ())
    if variable.categorical or variable.basis:
        raise node.build_error("An absorbed slope must be a single number, as in state[year, I(year^2)].")
    return variable
