"""A regression table in each output format. Names are escaped, so that they stay text."""

import html
import re
from collections.abc import Callable
from io import BytesIO

from betahat.errors import import_extra
from betahat.presentation.tables.contents import Row, TableContents
from betahat.presentation.text.summary import escape_control_characters, measure_display_width

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # Braces prevent ligatures, and keep a leading bracket or star from being an argument of the preceding line break.
    | {character: f"{{{character}}}" for character in "[]*-`'"}
    | {
        "\\": r"\textbackslash{}",
        "²": r"\textsuperscript{2}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
    }
)


def _list_lines(rows: list[Row], escape: Callable[[str], str] = str) -> list[list[str]]:
    """Return the escaped cells of each printed line, the label first."""
    lines = (line for row in rows for line in ([row.label, *row.cells], ["", *row.details]) if len(line) > 1)
    return [[escape(escape_control_characters(cell)) for cell in line] for line in lines]


def _pad_cells(blocks: list[list[list[str]]]) -> list[list[list[str]]]:
    """Left-align the labels and centre the other columns."""
    columns = zip(*(line for block in blocks for line in block), strict=True)
    widths = [max(map(measure_display_width, column)) for column in columns]

    def pad_cell(index: int, cell: str) -> str:
        padding = widths[index] - measure_display_width(cell)
        left = padding // 2 if index else 0
        return " " * left + cell + " " * (padding - left)

    return [[[pad_cell(*item) for item in enumerate(line)] for line in block] for block in blocks]


def format_text(contents: TableContents) -> str:
    blocks = _pad_cells([_list_lines(rows) for rows in ([contents.header], *contents.sections)])
    rule = "-" * measure_display_width("   ".join(blocks[0][0]))
    texts = ["\n".join("   ".join(line).rstrip() for line in block) for block in blocks]
    return f"\n{rule}\n".join([*texts, contents.note]).rstrip()


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~^@]", r"\\\g<0>", text)


def format_markdown(contents: TableContents) -> str:
    rows = [contents.header, *(row for section in contents.sections for row in section)]
    header, *body = _pad_cells([_list_lines(rows, _escape_markdown)])[0]
    rule = [":" + "-" * max(len(cell) - 2, 1) + (":" if index else "-") for index, cell in enumerate(header)]
    lines = [f"| {' | '.join(line)} |" for line in (header, rule, *body)]
    return "\n".join([*lines, "", _escape_markdown(contents.note)]).rstrip() + "\n"


def format_html(contents: TableContents) -> str:
    """Return a fragment that takes its colours and fonts from the page around it."""

    def format_section(rows: list[Row], section_tag: str, cell_tag: str) -> str:
        lines = (
            "".join(
                f'<{cell_tag} style="text-align:{"center" if index else "left"};padding:.1em .8em">{cell}</{cell_tag}>'
                for index, cell in enumerate(line)
            )
            for line in _list_lines(rows, html.escape)
        )
        body = "".join(f"<tr>{line}</tr>\n" for line in lines)
        return f'<{section_tag} style="border-top:1px solid;border-bottom:1px solid">\n{body}</{section_tag}>'

    sections = [format_section([contents.header], "thead", "th")]
    sections += [format_section(rows, "tbody", "td") for rows in contents.sections]
    # The classes keep notebooks from reading dollar signs in names as mathematics.
    fragment = (
        '<div class="betahat tex2jax_ignore mathjax_ignore" style="font-variant-numeric:tabular-nums">'
        f'<table style="border-collapse:collapse">{"".join(sections)}</table>'
        f"<p><small>{html.escape(contents.note)}</small></p></div>\n"
    )
    return fragment.encode("ascii", "xmlcharrefreplace").decode()  # a fragment cannot declare its encoding


def _escape_latex(text: str) -> str:
    return re.sub(r"^\{-\}(?=\d)", "$-$", text.translate(_LATEX_ESCAPES))


def format_latex(contents: TableContents) -> str:
    """The LaTeX of maketables needs makecell, which a basic TeX installation lacks. This needs only booktabs."""
    column_count = len(contents.header.cells)
    blocks = _pad_cells([_list_lines(rows, _escape_latex) for rows in ([contents.header], *contents.sections)])
    body = "\\midrule\n".join("".join(" & ".join(line) + " \\\\\n" for line in block) for block in blocks)
    note = rf"\multicolumn{{{column_count + 1}}}{{l}}{{\footnotesize {_escape_latex(contents.note)}}}"
    header = rf"\begin{{tabular}}{{l{'c' * column_count}}}"
    return "\n".join(
        [r"% Needs \usepackage{booktabs}", header, r"\toprule", body + r"\bottomrule", note, "\\end{tabular}\n"]
    )


def build_word_document(contents: TableContents) -> bytes:
    maketables, pandas = import_extra("maketables", "tables"), import_extra("pandas", "tables")

    def join_lines(row: Row) -> list[str]:
        return ["\n".join(filter(None, cell)) for cell in zip(*_list_lines([row]), strict=True)]

    rows = [(str(index), *join_lines(row)) for index, section in enumerate(contents.sections) for row in section]
    index = pandas.MultiIndex.from_tuples([row[:2] for row in rows])
    frame = pandas.DataFrame([row[2:] for row in rows], index=index, columns=join_lines(contents.header)[1:])
    stream = BytesIO()
    maketables.MTable(frame, notes=contents.note, rgroup_display=False).make("docx").save(stream)
    return stream.getvalue()


WRITERS: dict[str, Callable[[TableContents], bytes]] = {
    ".tex": lambda contents: format_latex(contents).encode(),
    ".md": lambda contents: format_markdown(contents).encode(),
    ".html": lambda contents: format_html(contents).encode(),
    ".docx": build_word_document,
    ".txt": lambda contents: f"{format_text(contents)}\n".encode(),
}
