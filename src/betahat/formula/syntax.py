"""The syntax tree of a formula."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from betahat.errors import BetahatError, Text

NodeKind = Literal[
    "name", "literal", "dot", "list", "call", "keyword", "sum", "negate", "not", "binary", "chain", "group", "subscript"
]


@dataclass(frozen=True)
class Node:
    """One construct. `value` is its name, literal, function or operator; for a sum, the sign of each child.

    A chain is several comparisons that must all hold, as in `a < x <= b`. Its `value` is the tuple of operators.
    """

    kind: NodeKind
    value: Any = None
    children: tuple[Node, ...] = ()
    text: str = field(default="", compare=False)
    start: int = field(default=0, compare=False)
    end: int = field(default=0, compare=False)
    is_shift: bool = field(default=False, compare=False)  # a name that replaces a call to lag, lead or diff

    @property
    def label(self) -> str:
        """The source text, with normalised whitespace and no backticks."""
        if self.kind == "name":
            return self.value
        segments = re.split(r"""(`[^`]*`|"[^"]*"|'[^']*')""", self.text[self.start : self.end])
        return "".join(
            segment.strip("`") if index % 2 else _normalize_whitespace(segment)
            for index, segment in enumerate(segments)
        )

    def iter_nodes(self) -> Iterator[Node]:
        """Yield every node in post-order."""
        for child in self.children:
            yield from child.iter_nodes()
        yield self

    @cached_property
    def _columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.value for node in self.iter_nodes() if node.kind == "name"))

    def list_columns(self) -> list[str]:
        return list(self._columns)

    def is_call_to(self, *functions: str) -> bool:
        return self.kind == "call" and self.value in functions

    def build_error(self, cause: Text, remedy: Text | None = None) -> BetahatError:
        return self.annotate_error(BetahatError(cause, remedy))

    def annotate_error(self, error: BetahatError) -> BetahatError:
        return mark_formula_span(error, self.text, self.start, self.end)


def _normalize_whitespace(code: str) -> str:
    code = re.sub(r"\s+", " ", code.replace("^", "**"))
    code = re.sub(r"(?<=[(\[]) | (?=[()\],])(?<![-+*/<>=] )| ?(\*\*|(?<![<>=!])=(?!=)) ?", r"\1", code)
    return re.sub(r", ?", ", ", code)


def mark_formula_span(error: BetahatError, text: str, start: int, end: int) -> BetahatError:
    """Append an excerpt of the formula `text` to `error`, with carets under `text[start:end]`."""
    if not text:
        return error
    error.location = error.location or f"character {start + 1} of the formula"
    excerpt_start = max(0, start - 60)
    excerpt = re.sub(r"\s", " ", text[excerpt_start : start + 80])
    carets = " " * (start - excerpt_start) + "^" * min(max(end - start, 1), 80)
    return error.extend_message(suffix=f"\n  {excerpt}\n  {carets}")


def build_syntax_error(message: str, text: str, start: int, end: int) -> BetahatError:
    return mark_formula_span(BetahatError(message), text, start, end)


def quote_name(name: str) -> str:
    """Return the column `name`, in backticks if a formula requires them."""
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) else f"`{name}`"
