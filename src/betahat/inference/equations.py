"""Equations in a fit's coefficients. A name may hold any symbol, so the longest name that matches wins.

An expression is parsed to its tangent at the estimate: a weight for each coefficient, then a constant.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from betahat import limits
from betahat.errors import BetahatError, suggest_match
from betahat.formula.syntax import build_syntax_error
from betahat.linalg.types import Array

_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.])")
_QUOTED = re.compile(r"`([^`]*)`(?![:\[])")
_WORD = re.compile(r"(?:`[^`]*`|\[[^\]]*\]|\([^)]*\)|[\w.:])+")
_WITHIN_WORD = re.compile(r"(?<=[\w.])[\w.]|[:\[(]")
_TERM_END = re.compile(r"\s*(?:==?\s*0\s*)?(?=,|$)")
# The value and the derivative of each function.
_FUNCTIONS = {
    "exp(": lambda x: (np.exp(x), np.exp(x)),
    "log(": lambda x: (np.log(x), 1 / x),
    "sqrt(": lambda x: (np.sqrt(x), 0.5 / np.sqrt(x)),
}


class Equation(NamedTuple):
    text: str
    weights: Array  # of the left side minus the right
    is_linear: bool


def parse_equations(
    text: str, names: Sequence[str], coefficients: Array, terms: Mapping[str, Sequence[int]]
) -> list[Equation]:
    """`terms` gives the indexes of each term's coefficients. A term alone sets all of them to zero."""
    with np.errstate(all="ignore"):
        return list(_EquationParser(text, names, coefficients, terms).iter_equations())


class _EquationParser:
    def __init__(
        self, text: str, names: Sequence[str], coefficients: Array, terms: Mapping[str, Sequence[int]]
    ) -> None:
        self.text, self.position, self.is_linear = text, 0, True
        self.names, self.terms, self.point = names, terms, np.append(coefficients, 1)
        self.indices = {name: index for index, name in enumerate(names)}
        self.max_name_length = max(map(len, names), default=0) + text.count("`")

    def accept_symbol(self, *symbols: str) -> str:
        while self.text[self.position : self.position + 1].isspace():
            self.position += 1
        match = next((symbol for symbol in symbols if self.text.startswith(symbol, self.position)), "")
        self.position += len(match)
        return match

    def raise_error(self, message: str, start: int | None = None) -> NoReturn:
        raise build_syntax_error(message, self.text, self.position if start is None else start, self.position)

    def iter_equations(self) -> Iterator[Equation]:
        while True:
            yield from self.parse_term() or self.parse_chain()
            if not self.accept_symbol(","):
                break
        if self.position < len(self.text):
            self.raise_error("Expected +, -, *, /, **, = or a comma.")

    def parse_term(self) -> list[Equation]:
        self.accept_symbol()
        for label, indices in self.terms.items():
            for spelling in (label, f"`{label}`") if label not in self.indices else ():
                end = _TERM_END.match(self.text, self.position + len(spelling))
                if end and indices and self.text.startswith(spelling, self.position):
                    self.position = end.end()
                    return [Equation(f"{self.names[i]} = 0", np.eye(1, len(self.point), i)[0], True) for i in indices]
        return []

    def parse_chain(self) -> Iterator[Equation]:
        """An expression alone is set to zero, and a = b = c is two equations."""
        self.is_linear = True
        sides = [self.parse_side()]
        while self.accept_symbol("==", "="):
            sides.append(self.parse_side())
        for (left, weights), (right, others) in zip(sides, sides[1:] or [("0", np.zeros(1))], strict=False):
            text, equation = f"{left} = {right}", weights - others
            if not np.isfinite(equation).all():
                raise BetahatError(f"{text!r} divides by zero, overflows or is undefined at the fit's coefficients.")
            if not equation[:-1].any():
                raise BetahatError(f"{text!r} says nothing about any coefficient.")
            yield Equation(text, equation, self.is_linear)

    def apply_chain_rule(self, value: float, *arguments: tuple[Array, float]) -> Array:
        """Return the tangent of a nonlinear function from its value, and each argument with its partial derivative."""
        tangent = sum(
            (weights * slope for weights, slope in arguments if weights[:-1].any()), np.zeros_like(self.point)
        )
        self.is_linear &= not any(weights[:-1].any() for weights, _ in arguments)
        tangent[-1] = value - tangent[:-1] @ self.point[:-1]
        return tangent

    def parse_side(self) -> tuple[str, Array]:
        start, weights = self.position, self.parse_sum(0)
        return self.text[start : self.position].strip(), weights

    def parse_sum(self, depth: int) -> Array:
        total = self.parse_product(depth)
        while sign := self.accept_symbol("+", "-"):
            total = total + self.parse_product(depth) * (1 if sign == "+" else -1)
        return total

    def parse_product(self, depth: int) -> Array:
        left = self.parse_power(depth)
        while operator := self.accept_symbol("*", "/"):
            right = self.parse_power(depth)
            a, b = left @ self.point, right @ self.point
            if not right[:-1].any():
                left = left / b if operator == "/" else left * b
            elif operator == "/":
                left = self.apply_chain_rule(a / b, (left, 1 / b), (right, -a / b / b))
            else:
                left = self.apply_chain_rule(a * b, (left, b), (right, a)) if left[:-1].any() else right * a
        return left

    def parse_power(self, depth: int) -> Array:
        base = self.parse_operand(depth)
        if not self.accept_symbol("**", "^"):
            return base
        exponent = self.parse_power(depth + 1)
        a, b = base @ self.point, exponent @ self.point
        return self.apply_chain_rule(a**b, (base, b * a ** (b - 1)), (exponent, a**b * np.log(a)))

    def parse_operand(self, depth: int) -> Array:
        if depth > limits.MAX_NESTING:
            self.raise_error(f"The hypothesis is nested more than {limits.MAX_NESTING} deep.")
        self.accept_symbol()
        if (index := self.parse_name()) is not None:
            return np.eye(1, len(self.indices) + 1, index)[0]
        if sign := self.accept_symbol("+", "-"):
            return self.parse_power(depth + 1) * (1 if sign == "+" else -1)
        start = self.position
        if opening := self.accept_symbol("(", *_FUNCTIONS):
            weights = self.parse_sum(depth + 1)
            if not self.accept_symbol(")"):
                self.raise_error("Expected ')'.")
            if opening == "(":
                return weights
            value, slope = _FUNCTIONS[opening](weights @ self.point)
            return self.apply_chain_rule(value, (weights, slope))
        if number := _NUMBER.match(self.text, start):
            self.position = number.end()
            return np.append(np.zeros(len(self.indices)), float(number[0]))
        if word := _WORD.match(self.text, start):
            name, self.position = word[0].replace("`", ""), word.end()
            self.raise_error(f"There is no coefficient {name!r}. {suggest_match(name, list(self.indices))}", start)
        return self.raise_error("Expected a coefficient or a number.")

    def parse_name(self) -> int | None:
        """Consume a coefficient's name if one is next, and return its index."""
        text, start = self.text, self.position
        quoted = _QUOTED.match(text, start)
        ends = range(min(start + self.max_name_length, len(text)), start, -1)
        for end in [quoted.end()] if quoted and quoted[1] in self.indices else ends:
            name = text[start:end].replace("`", "")
            name = name if name in self.indices else name.replace("^", "**")
            if name in self.indices and not _WITHIN_WORD.match(text, end):
                self.position = end
                return self.indices[name]
        return None
