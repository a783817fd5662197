"""Parse text to a syntax tree. One grammar serves the term algebra and arithmetic; nothing is ever executed."""

import math
import re
from typing import Any, NamedTuple

from betahat import limits
from betahat.errors import BetahatError
from betahat.formula.spellings import normalize_call
from betahat.formula.syntax import Node, NodeKind, build_syntax_error

_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<name>(?:splines::)?[^\W\d][\w.\u0300-\u036f]*) | (?P<quoted>`[^`]*`) | (?P<string>"[^"]*"|'[^']*')
    | (?P<symbol>\*\*|[<>=!]=|%in%|%%|[-+*/%:^~|&!(),<>=.\[\]]) | (?P<end>\Z) | (?P<invalid>.))""",
    re.VERBOSE | re.DOTALL,
)
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_NOT_PRECEDENCE, _SUM_PRECEDENCE, _UNARY_PRECEDENCE = 4, 6, 10
# As in R, `&` and `|` bind less tightly than comparisons. Python's `%` and `in` keep their own precedence.
_PRECEDENCE = {
    "~": 1,
    **dict.fromkeys(("|", "or"), 2),
    **dict.fromkeys(("&", "and"), 3),
    **dict.fromkeys((*COMPARISONS, "in", "not"), 5),
    "+": _SUM_PRECEDENCE,
    "-": _SUM_PRECEDENCE,
    **dict.fromkeys(("*", "/", "%"), 7),
    **dict.fromkeys(("%%", "%in%"), 8),
    ":": 9,
    "**": 11,
}
_OPERATOR_SYNONYMS = {"and": "&", "%": "%%"}
_BOOLEANS = {"True": True, "TRUE": True, "False": False, "FALSE": False}
_BACKTICK_HINT = "Put backticks around a column name that has spaces or symbols or starts with a digit."


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


def parse_expression(text: str, is_formula: bool = True) -> Node:
    """A leading `~` starts a one-sided formula if `is_formula`, and is otherwise the negation of NumPy and pandas."""
    if not isinstance(text, str):
        raise BetahatError(f"formula must be a string such as 'y ~ x', not {type(text).__name__}.")
    if len(text) > limits.MAX_FORMULA_CHARACTERS:
        raise BetahatError(
            f"The formula has {len(text):,} characters; the limit is {limits.MAX_FORMULA_CHARACTERS:,}.",
            "A dot stands for all the other columns.",
        )
    parser = _FormulaParser(text, is_formula)
    tree = parser.parse_operators(0, 0)
    parser.expect_symbol("", f"Expected an operator or the end of the formula. {_BACKTICK_HINT}")
    return tree


def _tokenize(text: str) -> list[_Token]:
    tokens = []
    for match in _TOKEN.finditer(text):
        kind = str(match.lastgroup)
        token = _Token(kind, "**" if match[kind] == "^" else match[kind], *match.span(kind))
        if kind == "invalid":
            is_unclosed = token.text in "`'\""
            message = "This quote is never closed." if is_unclosed else f"Unexpected {token.text!r}. {_BACKTICK_HINT}"
            raise build_syntax_error(message, text, token.start, token.end)
        tokens.append(token)
    return tokens


class _FormulaParser:
    """Precedence climbing. `depth` bounds the height of the tree, so no later recursion can overflow."""

    def __init__(self, text: str, is_formula: bool) -> None:
        self.text, self.tokens, self.token_index = text, _tokenize(text), 0
        self.is_formula = is_formula
        self.is_after_bar = False  # only absorbed effects take a subscript, as in state[year]

    @property
    def next_token(self) -> _Token:
        return self.tokens[self.token_index]

    def consume_token(self) -> _Token:
        token = self.next_token
        self.token_index += token.kind != "end"
        return token

    def accept_symbol(self, symbol: str) -> bool:
        return self.next_token.text == symbol and bool(self.consume_token())

    def expect_symbol(self, symbol: str, message: str) -> None:
        if not self.accept_symbol(symbol):
            raise build_syntax_error(message, self.text, self.next_token.start, self.next_token.end)

    def build_node(self, kind: NodeKind, value: Any, children: list[Node], start: int) -> Node:
        return Node(kind, value, tuple(children), self.text, start, self.tokens[self.token_index - 1].end)

    def check_depth(self, depth: int) -> None:
        if depth > limits.MAX_NESTING:
            message = f"The formula is nested more than {limits.MAX_NESTING} deep."
            raise build_syntax_error(message, self.text, self.next_token.start, self.next_token.end)

    def parse_operators(self, min_precedence: int, depth: int) -> Node:
        self.check_depth(depth)
        left = self.parse_operand(depth + 1)
        if self.is_after_bar and self.accept_symbol("["):
            left = self.build_node("subscript", None, [left, *self.parse_items("]", depth + 1)], left.start)
        while (precedence := _PRECEDENCE.get(self.next_token.text, 0)) > min_precedence:
            if precedence == _SUM_PRECEDENCE:
                signs, children = "+", [left]
                while self.next_token.text in ("+", "-"):
                    signs += self.consume_token().text
                    children.append(self.parse_operators(_SUM_PRECEDENCE, depth + 1))
                left = self.build_node("sum", signs, children, left.start)
            elif self.next_token.text in COMPARISONS:
                left = self.parse_comparison(left, depth + 1)
            elif self.next_token.text in ("in", "not", "%in%"):
                left = self.parse_membership(left, precedence, depth + 1)
            else:
                operator = self.consume_token().text
                self.is_after_bar |= operator == "|"
                right = self.parse_operators(_UNARY_PRECEDENCE if operator == "**" else precedence, depth + 1)
                left = self.build_node("binary", _OPERATOR_SYNONYMS.get(operator, operator), [left, right], left.start)
            self.check_depth(depth + _compute_left_height(left))
        return left

    def parse_comparison(self, left: Node, depth: int) -> Node:
        operators, children = [], [left]
        while self.next_token.text in COMPARISONS:
            operators.append(self.consume_token().text)
            children.append(self.parse_operators(_PRECEDENCE[operators[-1]], depth))
        if len(operators) == 1:
            return self.build_node("binary", operators[0], children, left.start)
        return self.build_node("chain", tuple(operators), children, left.start)

    def parse_membership(self, left: Node, precedence: int, depth: int) -> Node:
        if is_negated := self.consume_token().text == "not":
            self.expect_symbol("in", "Expected 'in'.")
        start = self.next_token.start
        if self.accept_symbol("("):
            members = self.build_node("list", None, self.parse_items(")", depth), start)
        else:
            members = self.parse_operators(precedence, depth)
        node = self.build_node("binary", "in", [left, members], left.start)
        return self.build_node("not", None, [node], left.start) if is_negated else node

    def starts_operand(self) -> bool:
        """Tell the operator `not` from a column of that name."""
        token = self.next_token
        return token.text in ("(", "!") or (
            token.kind not in ("symbol", "end") and token.text not in ("and", "or", "in")
        )

    def parse_operand(self, depth: int) -> Node:
        if self.is_formula and self.tokens[0] is self.next_token and self.next_token.text == "~":
            return Node("list", None, (), self.text, 0, 0)  # a one-sided formula has an empty list of responses
        token = self.consume_token()
        if token.text in ("!", "~") or (token.text == "not" and self.starts_operand()):
            operand = self.parse_operators(_UNARY_PRECEDENCE if token.text == "~" else _NOT_PRECEDENCE, depth)
            return self.build_node("not", None, [operand], token.start)
        if token.kind == "number":
            return self.build_node("literal", float(token.text), [], token.start)
        if token.kind in ("string", "quoted"):
            return self.build_node("literal" if token.kind == "string" else "name", token.text[1:-1], [], token.start)
        if token.kind == "name":
            if self.accept_symbol("("):
                return normalize_call(self.build_node("call", token.text, self.parse_items(")", depth), token.start))
            if token.text in _BOOLEANS:
                return self.build_node("literal", _BOOLEANS[token.text], [], token.start)
            if token.text in ("np.pi", "numpy.pi"):
                return self.build_node("literal", math.pi, [], token.start)
            return self.build_node("name", token.text, [], token.start)
        if token.text == "(":
            operand = self.parse_operators(0, depth)
            self.expect_symbol(")", "Expected ')'.")
            return self.build_node("group", None, [operand], token.start)
        if token.text == "[":
            return self.build_node("list", None, self.parse_items("]", depth), token.start)
        if token.text in ("-", "+"):
            operand = self.parse_operators(_UNARY_PRECEDENCE, depth)
            return self.build_node("negate" if token.text == "-" else "group", None, [operand], token.start)
        if token.text == ".":
            return self.build_node("dot", None, [], token.start)
        raise build_syntax_error("Expected a column, a number or a function.", self.text, token.start, token.end)

    def parse_items(self, closing_symbol: str, depth: int) -> list[Node]:
        items: list[Node] = []
        while not self.accept_symbol(closing_symbol):
            if items:
                self.expect_symbol(",", f"Expected ',' or '{closing_symbol}'.")
            if self.next_token.kind == "name" and self.tokens[self.token_index + 1].text == "=":
                keyword, _ = self.consume_token(), self.consume_token()
                items.append(self.build_node("keyword", keyword.text, [self.parse_operators(0, depth)], keyword.start))
            else:
                items.append(self.parse_operators(0, depth))
        return items


def _compute_left_height(node: Node) -> int:
    return 1 + _compute_left_height(node.children[0]) if node.children else 0
