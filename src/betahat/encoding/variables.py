"""A variable of a formula: a number, a basis of several columns, or a categorical."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.encoding import expressions
from betahat.encoding.dates import CATEGORICAL_DATE_FUNCTIONS
from betahat.encoding.expressions import TransformStates, evaluate_expression
from betahat.encoding.inputs import Inputs
from betahat.encoding.transforms import TRANSFORMS, Transform, evaluate_constant, parse_transform_call
from betahat.formula.syntax import Node
from betahat.sources.categorical import Categorical
lazy from betahat.encoding.transforms.bins import Bins


@dataclass(frozen=True, eq=False)
class Variable:
    node: Node
    label: str
    arguments: tuple[Node, ...]
    basis: Transform | None = None
    categorical: bool = False
    baseline: Any = None
    contrast: str = "treatment"
    suffix: str = ""  # appended to the label to name its single column
    min_count: int = 0  # levels with fewer training rows are pooled

    @staticmethod
    def from_node(node: Node, categorical_columns: Collection[str]) -> Variable:
        """`categorical_columns` are those that are categorical by type."""
        if node.is_call_to("C"):
            variable = _parse_categorical_call(node)
        elif node.is_call_to("i"):
            variable = replace(_parse_categorical_call(node), label=node.children[0].label)
            if isinstance(variable.baseline, tuple):
                raise node.build_error("i() takes one reference level.", "Recode the others to that level first.")
        elif node.is_call_to(*TRANSFORMS) and not TRANSFORMS[node.value].scalar:
            basis, arguments = parse_transform_call(node)
            variable = Variable(node, node.label, arguments, basis, isinstance(basis, Bins))
        else:
            is_categorical_column = node.kind == "name" and node.value in categorical_columns
            is_categorical = is_categorical_column or node.is_call_to(*CATEGORICAL_DATE_FUNCTIONS)
            variable = Variable(node, node.label, (node,), categorical=is_categorical)
        for argument in variable.arguments:
            expressions.check_expression(argument)
        return variable

    @property
    def column_count(self) -> int:
        """The number of columns of a numeric variable."""
        return 1 if self.basis is None else self.basis.size(len(self.arguments))

    @property
    def omits_baseline(self) -> bool:
        """Whether the model constrains the baseline's coefficient to zero, so that no coding may give it a column."""
        return self.baseline is not None and self.node.is_call_to("i")

    @property
    def column(self) -> str | None:
        """The source column that it uses untransformed, if any."""
        return self.arguments[0].value if self.basis is None and self.arguments[0].kind == "name" else None

    def compute_columns(self, inputs: Inputs, states: TransformStates, precise: bool = False) -> Sequence[Any]:
        if self.basis is None:
            return [evaluate_expression(self.arguments[0], inputs, states)]
        values = [expressions.evaluate_floats(argument, inputs, states) for argument in self.arguments]
        with np.errstate(all="ignore"):
            return self.basis.columns(states[self.node], values, precise)

    def compute_categorical(self, inputs: Inputs, states: TransformStates) -> Categorical:
        categorical = self._compute_unpooled(inputs, states)
        return inputs.preprocessing.pool_levels(self.label, categorical) if inputs.preprocessing else categorical

    def _compute_unpooled(self, inputs: Inputs, states: TransformStates) -> Categorical:
        if self.column in inputs.values:
            return inputs.get_categorical(str(self.column))
        # Fitted bin edges come from the values as stored; typed edges and computed levels are decimals.
        if not isinstance(self.basis, Bins) or self.basis.edges is not None:
            inputs = inputs.with_decimals(self.node.list_columns())
        values = self.compute_columns(inputs, states)[0]
        return values if isinstance(values, Categorical) else Categorical.from_numbers(values)


def _parse_categorical_call(node: Node) -> Variable:
    if not node.children or node.children[0].kind == "keyword":
        raise node.build_error("C() takes a column, as in C(cyl).")
    options = {}
    for child in node.children[1:]:
        if child.kind != "keyword" or child.value not in ("ref", "contrast", "min_count") or child.value in options:
            raise child.build_error("After its column, C() takes only ref=, contrast= and min_count=, once each.")
        options[child.value] = evaluate_constant(child.children[0])
    contrast = options.get("contrast", "treatment")
    if contrast not in ("treatment", "sum"):
        raise node.build_error(f"contrast must be 'treatment' or 'sum', not {contrast!r}.")
    min_count = options.get("min_count", 0.0)
    if "min_count" in options and not (type(min_count) in (int, float) and min_count >= 1 and min_count % 1 == 0):
        raise node.build_error(f"min_count must be a whole number of 1 or more, not {min_count!r}.")
    baseline = options.get("ref")
    return Variable(node, node.label, node.children[:1], None, True, baseline, contrast, min_count=int(min_count))
