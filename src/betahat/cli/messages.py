"""Messages for a shell, in which each Option is written as a flag that can be pasted."""

lazy import shlex

from betahat.errors import Message, Option


def format_message(text: str) -> str:
    return "".join(_format_flag(part) if isinstance(part, Option) else part for part in Message(text).parts)


def _format_flag(option: Option) -> str:
    flag = f"--{option.name.replace('_', '-')}"
    if option.value is None or option.value is True:
        return flag
    values = option.value if isinstance(option.value, list) else [option.value]
    return " ".join(f"{flag} {_quote_argument(str(value))}" for value in values)


def _quote_argument(text: str) -> str:
    if not text.isprintable():
        # A tab or a no-break space cannot be copied from a terminal.
        escapes = (chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in text.encode())
        return f"$'{''.join(escapes)}'"
    quoted = shlex.quote(text)
    # Unquoted, a final comma or period would read as the sentence's punctuation.
    return f"'{text}'" if quoted.endswith((",", ".", ":")) else quoted
