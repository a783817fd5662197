"""Format result frames for a terminal."""

lazy from polars import DataFrame, Series

lazy from betahat.presentation.text.numbers import format_number, format_p_value
lazy from betahat.presentation.text.summary import escape_control_characters, format_text_table


def format_frame(frame: DataFrame, label_count: int = 1) -> str:
    """Format every row: `label_count` label columns, then the numeric columns, then any text columns."""
    columns = frame.get_columns()
    value_columns = [column for column in columns[label_count:] if column.null_count() < len(column)]
    texts = {column.name: _format_texts(column) for column in columns[:label_count]}
    texts |= {column.name: _format_numbers(column) for column in value_columns if column.dtype.is_numeric()}
    lines = format_text_table(texts, label_count)
    for column in (column for column in value_columns if not column.dtype.is_numeric()):
        width = max(map(len, lines))
        column_texts = [column.name, "-" * len(column.name), *_format_texts(column)]
        lines = [
            f"{line:<{width}}  {escape_control_characters(text)}".rstrip()
            for line, text in zip(lines, column_texts, strict=True)
        ]
    return "\n".join(lines)


def format_comparison(frame: DataFrame) -> str:
    """Format the result of `compare`. Next to errors, the heading `rank` would read as a ranking of the models."""
    return format_frame(frame.rename({"rank": "parameters"}))


def _format_texts(column: Series) -> list[str]:
    return ["" if value is None else str(value) for value in column]


def _format_numbers(column: Series) -> list[str]:
    format_value = (
        "{:,}".format if column.dtype.is_integer() else format_p_value if column.name == "p" else format_number
    )
    return ["" if value is None else format_value(value) for value in column]
