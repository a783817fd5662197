"""NumPy's functions in SQL. Infinities propagate, NULL stands for NaN, and domain errors are avoided."""

import math
from collections.abc import Sequence

from betahat.serialization.sql.query import Query
from betahat.serialization.sql.syntax import Operand, Sql, cast_to_double, fill_template

# PostgreSQL raises an error where exp or a power overflows or underflows.
_MAX_EXPONENT, _MIN_EXPONENT = "709.78", "-700"
_LOGARITHM = "CASE WHEN x > 0 THEN LN(x) WHEN x = 0 THEN -:inf END"
_UNARY_TEMPLATES = {
    "log": _LOGARITHM,
    "log1p": "CASE WHEN 1 + x = 1 THEN x WHEN ABS(x) < 0.5 THEN LN(1 + x) * (x / ((1 + x) - 1)) "
    "WHEN x > -1 THEN LN(1 + x) WHEN x = -1 THEN -:inf END",
    "exp": f"CASE WHEN x > {_MAX_EXPONENT} THEN :inf WHEN x < {_MIN_EXPONENT} THEN 0 ELSE EXP(x) END",
    "expm1": f"CASE WHEN x > {_MAX_EXPONENT} THEN :inf WHEN x < {_MIN_EXPONENT} THEN -1 "
    "WHEN ABS(x) < 1e-5 THEN x * (1 + x / 2 * (1 + x / 3)) ELSE EXP(x) - 1 END",
    "sqrt": "CASE WHEN x >= 0 THEN SQRT(x) END",
    "abs": "ABS(x)",
    "sin": "CASE WHEN ABS(x) < :inf THEN SIN(x) END",
    "cos": "CASE WHEN ABS(x) < :inf THEN COS(x) END",
    "asinh": "ASINH(x)",
}
_BINARY_TEMPLATES = {
    "/": "CASE WHEN b <> 0 THEN a / NULLIF(b, 0) WHEN b = 0 AND a <> 0 THEN a * :inf END",
    "**": "CASE WHEN a = 0 AND b < 0 THEN :inf WHEN a < 0 AND b <> FLOOR(b) THEN NULL "
    f"WHEN b * LN(NULLIF(ABS(a), 0)) > {_MAX_EXPONENT} THEN POWER(a / ABS(NULLIF(a, 0)), b) * :inf "
    f"WHEN b * LN(NULLIF(ABS(a), 0)) < {_MIN_EXPONENT} THEN 0 ELSE POWER(a, b) END",
    # LEAST and GREATEST skip NULL in some databases.
    "pmin": "CASE WHEN a <= b THEN a WHEN a > b THEN b END",
    "pmax": "CASE WHEN a >= b THEN a WHEN a < b THEN b END",
}
_CONDITIONS = {
    **{operator: f"a {operator} b" for operator in ("<", "<=", ">", ">=")},
    "==": "a = b",
    "!=": "a <> b",
    "&": "a <> 0 AND b <> 0",
    **dict.fromkeys(("|", "or"), "a <> 0 OR b <> 0"),
}


def replace_nan(query: Query, value: Operand) -> Sql:
    """Return NULL for NaN, which most databases order above infinity."""
    return query.apply_template("CASE WHEN x <= :inf THEN x END", x=value)


def keep_finite(query: Query, value: Operand) -> Sql:
    return query.apply_template("CASE WHEN ABS(x) < :inf THEN x END", x=value)


def convert_condition(condition: Sql) -> Sql:
    """Return 1, 0 or NULL."""
    return cast_to_double(fill_template("CAST(x AS INT)", x=condition))


def apply_function(query: Query, name: str, x: Sql) -> Sql:
    """`x` must not be NaN."""
    if name in ("log2", "log10"):
        base = float(name.removeprefix("log"))
        logarithm = fill_template("x / scale", x=query.apply_template(_LOGARITHM, x=x), scale=math.log(base))
        # The quotient can miss an integer by a rounding error, which would change a comparison.
        template = "CASE WHEN POWER(base, FLOOR(y + 0.5)) = x THEN FLOOR(y + 0.5) ELSE y END"
        return query.apply_template(template, x=x, y=logarithm, base=base)
    return query.apply_template(_UNARY_TEMPLATES[name], x=x)


def apply_operator(query: Query, operator: str, a: Sql, b: Sql) -> Sql:
    """The operands must not be NaN."""
    if operator in _CONDITIONS:
        return convert_condition(query.apply_template(_CONDITIONS[operator], a=a, b=b))
    if operator == "%%":
        return compute_remainder(query, a, b)
    return query.apply_template(_BINARY_TEMPLATES[operator], a=a, b=b)


def reduce_operands(query: Query, operator: str, operands: Sequence[Sql]) -> Sql:
    """Apply an associative operator, in a number of CTEs that is logarithmic in the number of operands."""
    if (middle := len(operands) // 2) == 0:
        return operands[0]
    halves = operands[:middle], operands[middle:]
    return apply_operator(query, operator, *(reduce_operands(query, operator, half) for half in halves))


def compute_remainder(query: Query, a: Sql, b: Sql) -> Sql:
    """Return `np.mod(a, b)`. PostgreSQL has no remainder of doubles, so Dekker's product makes a - q b exact."""
    a, b = keep_finite(query, a), keep_finite(query, b)
    q = query.apply_template("FLOOR(a / NULLIF(b, 0))", a=a, b=b)
    qh, bh = (query.apply_template("134217729 * x - (134217729 * x - x)", x=x) for x in (q, b))
    template = "(a - q * b) - ((qh * bh - q * b) + qh * (b - bh) + (q - qh) * bh + (q - qh) * (b - bh))"
    remainder = query.apply_template(template, a=a, b=b, q=q, qh=qh, bh=bh)
    return query.apply_template("CASE WHEN r * SIGN(b) < 0 THEN r + b ELSE r END", r=remainder, b=b)


def restore_decimals(query: Query, x: Sql) -> Sql:
    """Return the shortest decimal that rounds to `x` in float32, or `x` if it is not a float32."""
    result = x
    magnitude = query.apply_template("CASE WHEN ABS(x) BETWEEN 1e-38 AND 1e7 THEN ABS(x) END", x=x)
    exponent = fill_template("FLOOR(y)", y=apply_function(query, "log10", magnitude))
    for digit_count in (9, 8, 7, 6):
        scale = query.apply_template("POWER(1e1, CASE WHEN e < n THEN n - 1 - e ELSE 0 END)", e=exponent, n=digit_count)
        decimal = query.apply_template("FLOOR(x * scale + 0.5) / scale", x=x, scale=scale)
        # Veltkamp's split with 2^29 + 1 rounds to 24 bits.
        template = "CASE WHEN 536870913 * d - (536870913 * d - d) = x THEN d ELSE longer END"
        result = query.apply_template(template, d=decimal, x=x, longer=result)
    return result
