"""The title, caption and colour key of a panel, wrapped into lines, since Plotly wraps no text."""

import re
import textwrap
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from betahat.presentation.plots.style import MUTED, Spec, escape_text, truncate_text

# In characters of a caption: the width of a desktop figure, and of a phone or one of two columns.
WIDE_LINE, NARROW_LINE = 100, 48
_MAX_TITLE_LINES = 3
_TOKENS = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|[()\[\]]| (?=[-−+|] )|(?<=~) """)


class KeyEntry(NamedTuple):
    label: str
    color: str


def split_terms(text: str) -> list[str]:
    """Split a formula or an equation before each sign that is outside brackets and quotes."""
    starts, depth = [0], 0
    for token in _TOKENS.finditer(text):
        depth += (token[0] in "([") - (token[0] in ")]")
        if token[0] == " " and depth <= 0:
            starts.append(token.end())
    return [text[start:end].strip() for start, end in zip(starts, [*starts[1:], None], strict=True)]


def _group_items(lengths: Sequence[int], line_width: int) -> list[slice]:
    """Return the items of each line, where one space separates items."""
    starts, used_width = [], line_width
    for index, length in enumerate(lengths):
        used_width += length + 1
        if used_width > line_width:
            starts.append(index)
            used_width = length
    return [slice(start, end) for start, end in pairwise([*starts, len(lengths)])]


def wrap_terms(text: str, line_width: int, max_line_count: int = _MAX_TITLE_LINES) -> list[str]:
    """Break `text` between terms, and replace the terms beyond `max_line_count` lines by an ellipsis."""
    terms = [part for term in split_terms(text) for part in textwrap.wrap(term, line_width)]
    lines = [" ".join(terms[span]) for span in _group_items(list(map(len, terms)), line_width)]
    return lines if len(lines) <= max_line_count else [*lines[: max_line_count - 1], f"{lines[max_line_count - 1]} …"]


def format_heading(title: str, caption: str, key: Sequence[KeyEntry] = (), line_width: int = WIDE_LINE) -> str:
    """Return Plotly markup for plain text."""
    title_markup = "<br>".join(f"<b>{escape_text(line)}</b>" for line in wrap_terms(title, line_width * 3 // 4))
    lines = list(map(escape_text, textwrap.wrap(caption, line_width, max_lines=5, placeholder=" …")))
    labels = [truncate_text(entry.label, 32) for entry in key]
    entries = [
        f'<span style="color:{entry.color}">● {escape_text(label)}</span>'
        for entry, label in zip(key, labels, strict=True)
    ]
    lines += ["  ".join(entries[span]) for span in _group_items([len(label) + 4 for label in labels], line_width)]
    return title_markup + "".join(map(format_small, lines))


def format_small(markup: str) -> str:
    """Return `markup` as a caption line."""
    return f'<br><span style="font-size:12px;color:{MUTED}">{markup}</span>'


def measure_heading(markup: str) -> int:
    """Return the height in pixels, with the space around it."""
    return 20 * (markup.count("<br>") + 1) + 20


def build_heading_annotation(markup: str, x: float = 0, y: float = 1, height: int | None = None) -> Spec:
    """Place a heading at the top of the `height` pixels above (x, y)."""
    anchor = {"xref": "paper", "yref": "paper", "x": x, "y": y, "xanchor": "left", "yanchor": "top"}
    y_shift = (height or measure_heading(markup)) - 10
    return anchor | {"text": markup, "align": "left", "showarrow": False, "font": {"size": 15}, "yshift": y_shift}
