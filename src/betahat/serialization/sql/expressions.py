"""A formula's arithmetic in SQL. It mirrors `encoding.expressions`."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise

from betahat.encoding import expressions, logic
from betahat.encoding.dates import DATE_FUNCTIONS
from betahat.encoding.design import Design
from betahat.encoding.preprocessing import Preprocessing
from betahat.encoding.transforms import parse_transform_call
from betahat.formula.spellings import is_text_literal
from betahat.formula.syntax import Node
from betahat.serialization.sql import functions
from betahat.serialization.sql.bases import build_basis
from betahat.serialization.sql.columns import ColumnReader
from betahat.serialization.sql.dates import compute_date_field
from betahat.serialization.sql.query import Query
from betahat.serialization.sql.syntax import Sql, build_literal, build_sum, cast_to_double, fill_template, multiply
from betahat.sources.categorical import format_level
from betahat.sources.temporal import parse_iso_date


@dataclass(frozen=True)
class Translator:
    query: Query
    design: Design
    preprocessing: Preprocessing
    as_decimals: bool = False  # whether float32 columns are read as their shortest decimals

    @property
    def reader(self) -> ColumnReader:
        return ColumnReader(self.query, self.design)

    def translate_operand(self, node: Node) -> Sql:
        """Return a column that is NULL where the value is NaN."""
        value = self.translate_node(node)
        is_never_nan = node.kind in ("name", "literal") or logic.is_condition(node)
        return self.query.store_value(value if is_never_nan else functions.replace_nan(self.query, value))

    def translate_basis(self, node: Node) -> list[Sql]:
        transform, arguments = parse_transform_call(node)
        operands = list(map(self.translate_operand, arguments))
        return build_basis(transform, self.design.transform_state[node], self.query, operands)

    def translate_node(self, node: Node) -> Sql:
        """Return a double, which is NULL or NaN where `evaluate_expression` gives NaN."""
        if node.kind == "name" and node.value in self.design.types:
            return self._impute_mean(node.value, self.reader.read_numbers(node.value, self.as_decimals))
        if node.kind == "name":
            return cast_to_double(expressions.CONSTANTS[node.value])
        if node.kind == "literal":
            return cast_to_double(float(node.value))
        if comparison := expressions.match_text_comparison(node):
            matches = self._match_level(*comparison)
            return matches if node.value == "==" else fill_template("1 - x", x=matches)
        if expressions.is_comparison(node):
            operands = replace(self, as_decimals=True)._translate_children(node)
            operators = node.value if node.kind == "chain" else [node.value]
            pairs = zip(operators, pairwise(operands), strict=True)
            return reduce(multiply, (functions.apply_operator(self.query, sign, *pair) for sign, pair in pairs))
        if node.kind == "binary" and node.value == "in":
            equalities = map(self.translate_node, logic.list_equalities(node))
            count = build_sum(fill_template("COALESCE(x, 0)", x=equality) for equality in equalities)
            return functions.convert_condition(fill_template("x > 0", x=count))
        if node in self.design.transform_state:
            return self.translate_basis(node)[0]
        if node.kind == "call" and node.value != "I":
            return self._translate_call(node)
        if node.kind == "not":
            return functions.convert_condition(fill_template("x = 0", x=self.translate_operand(node.children[0])))
        if node.kind == "binary" and node.value != "*":
            return functions.apply_operator(self.query, node.value, *self._translate_children(node))
        first, *others = map(self.translate_node, node.children)
        if node.kind == "sum":
            signed = zip(node.value[1:], others, strict=True)
            return build_sum([first, *(x if sign == "+" else multiply(-1, x) for sign, x in signed)])
        return multiply(-1, first) if node.kind == "negate" else reduce(multiply, others, first)

    def _impute_mean(self, name: str, values: Sql) -> Sql:
        mean = self.preprocessing.means.get(name)
        return values if mean is None else fill_template("COALESCE(x, mean)", x=values, mean=float(mean))

    def _translate_children(self, node: Node) -> list[Sql]:
        date_operands, time_zone = expressions.list_date_operands(node), self._get_time_zone(node)

        def translate_child(child: Node) -> Sql:
            if is_text_literal(child):
                return build_literal(parse_iso_date(child.value, time_zone) or 0.0)
            if child not in date_operands or not (column_type := self.design.get_expression_type(child)):
                return self.translate_operand(child)
            if time_zone and column_type.kind != "date":
                raise child.build_error("SQL cannot read this text in a time zone.", "Convert it to a timestamp type.")
            return self._impute_mean(child.value, self.reader.read_days(child.value))

        return list(map(translate_child, node.children))

    def _get_time_zone(self, node: Node) -> str | None:
        types = self.design.types
        return next(filter(None, (types[name].time_zone for name in node.list_columns() if name in types)), None)

    def _translate_call(self, node: Node) -> Sql:
        if node.value == "is.na":
            (child,) = node.children
            column_type = self.design.get_expression_type(child)
            if column_type and column_type.kind in ("text", "label"):
                value = self.reader.read_labels(child.value, ()).key
            else:
                value = replace(self, preprocessing=Preprocessing()).translate_operand(child)
            return functions.convert_condition(fill_template("x IS NULL", x=value))
        operands = self._translate_children(node)
        if node.value == "ifelse":
            template = "CASE WHEN test <> 0 THEN a WHEN test = 0 THEN b END"
            return self.query.apply_template(template, **dict(zip(("test", "a", "b"), operands, strict=True)))
        if node.value in DATE_FUNCTIONS:
            return compute_date_field(self.query, node.value, operands[0], self._get_time_zone(node))
        if node.value in ("pmin", "pmax"):
            return functions.reduce_operands(self.query, node.value, operands)
        return functions.apply_function(self.query, node.value, operands[0])

    def _match_level(self, name: str, level: str) -> Sql:
        column_type = self.design.types[name]
        level = level.capitalize() if expressions.is_boolean_level(level, column_type) else level
        values, parse_name = self.reader.read_labels(name, [level])
        is_date = column_type.kind == "date"
        key = parse_name(str(parse_iso_date(level, column_type.time_zone)) if is_date else level)
        if column_type.kind == "number" and format_level(key) != level:
            key = None
        test = fill_template("x <> x", x=values) if key is None else fill_template("x = key", x=values, key=key)
        matches = functions.convert_condition(test)
        return fill_template("COALESCE(x, 0)", x=matches) if name in self.preprocessing.categoricals else matches
