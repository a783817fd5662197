"""Constructors of sqlglot expressions. Names and levels enter a query only as nodes, never as template text."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import batched

from sqlglot import exp, parse_one

from betahat.errors import BetahatError

type Sql = exp.Expr
type Operand = Sql | float | str

# Databases limit the depth of an expression, so a longer chain of operators is split by parentheses.
_MAX_CHAIN_LENGTH = 40


def build_literal(value: Operand) -> Sql:
    if isinstance(value, exp.Expr):
        return value
    if isinstance(value, str):
        return exp.Literal.string(check_text(value))
    if isinstance(value, int):
        return exp.Literal(this=str(value), is_string=False)
    if math.isnan(value):
        return cast_to_double(exp.Null())
    if math.isinf(value):
        infinity = exp.Placeholder(this="inf")
        return infinity if value > 0 else exp.Neg(this=infinity)
    # Without an exponent, most databases read a literal as a decimal.
    text = repr(float(value))
    return exp.Literal(this=text if "e" in text else text.removesuffix(".0") + "e0", is_string=False)


def check_text(text: str) -> str:
    if "\0" in text:
        raise BetahatError(f"SQL text cannot contain the NUL character in {text!r}.", "Remove it, and fit again.")
    return text


def quote_identifier(name: str) -> exp.Identifier:
    return exp.Identifier(this=check_text(name), quoted=True)


def cast_to_double(value: Operand) -> Sql:
    return exp.Cast(this=build_literal(value), to=exp.DataType.build("double"))


def parenthesize(value: Operand) -> Sql:
    node = build_literal(value)
    return exp.Paren(this=node) if isinstance(node, exp.Binary | exp.Predicate | exp.Neg | exp.Not) else node


@cache
def _parse_template(template: str, dialect: str | None) -> Sql:
    return parse_one(template, read=dialect)


def fill_template(template: str, dialect: str | None = None, /, **operands: Operand) -> Sql:
    """Substitute `operands` for the names in `template`. `:inf` is infinity, which `Query` spells for its dialect."""

    def substitute(node: Sql) -> Sql:
        return parenthesize(operands[node.name]).copy() if isinstance(node, exp.Column) else node

    return _parse_template(template, dialect).transform(substitute)


def multiply(left: Operand, right: Operand) -> Sql:
    return exp.Mul(this=parenthesize(left), expression=parenthesize(right))


def _chain_operands(operator: type[exp.Binary], operands: Sequence[Sql]) -> Sql:
    if len(operands) > _MAX_CHAIN_LENGTH:
        chains = [_chain_operands(operator, batch) for batch in batched(operands, _MAX_CHAIN_LENGTH, strict=False)]
        return _chain_operands(operator, list(map(parenthesize, chains)))
    result = operands[0]
    for operand in operands[1:]:
        result = operator(this=result, expression=operand)
    return result


def build_sum(addends: Iterable[Sql]) -> Sql:
    operands = [addend if isinstance(addend, exp.Mul) else parenthesize(addend) for addend in addends]
    return _chain_operands(exp.Add, operands or [cast_to_double(0)])


def build_conjunction(conditions: Iterable[Sql]) -> Sql:
    return _chain_operands(exp.And, list(map(parenthesize, conditions)))


def build_case(key: Sql | None, branches: Iterable[tuple[Operand, Operand]], default: Operand | None = None) -> Sql:
    """Return `CASE key WHEN ... THEN ... ELSE default END` as a double. Without `key`, the branches have conditions."""
    ifs = [exp.If(this=build_literal(match), true=build_literal(value)) for match, value in branches]
    otherwise = None if default is None else build_literal(default)
    return cast_to_double(exp.Case(this=key, ifs=ifs, default=otherwise) if ifs else otherwise or exp.Null())
