"""The exception and warning classes, and messages that keep the options they name as values."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, Self
lazy from difflib import get_close_matches
lazy from string.templatelib import Template, convert

_PACKAGE = os.path.dirname(__file__) + os.sep

type Text = str | Template


class Option(NamedTuple):
    """A keyword argument that is also a flag of the command. With no `value`, only its name is written."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        return f"{self.name}=" if self.value is None else f"{self.name}={self.value!r}"


class ReaderOption(Option):
    """An option of `read`. Python shows the call, because `fit` does not accept the option."""

    def __str__(self) -> str:
        return f"bh.read(..., {super().__str__()})"


class Message(str):
    """Text in Python's syntax. `parts` keeps each Option as a value, for the command to format as a flag.

    Build it from a template string: `Message(t"Pass {Option('missing', 'drop')}.")`. An f-string would lose the Option.
    """

    parts: tuple[str | Option, ...]

    def __new__(cls, text: Text) -> Self:
        parts = tuple(_iter_parts(text))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    @property
    def options(self) -> list[Option]:
        return [part for part in self.parts if isinstance(part, Option)]


def _iter_parts(text: Text | Option) -> Iterator[str | Option]:
    if isinstance(text, Message):
        yield from text.parts
    elif isinstance(text, str | Option):
        yield text
    else:
        for item in text:
            if isinstance(item, str):
                yield item
            elif isinstance(value := convert(item.value, item.conversion), Message | Option | Template):
                yield from _iter_parts(value)
            else:
                yield format(value, item.format_spec)


class BetahatError(ValueError):
    """Invalid input. The message states the cause, followed by the remedy.

    Attributes
    ----------
    column : str or None
        The column at fault.
    location : str or None
        Where the fault is, such as "row 3" or "line 5 of sales.csv".
    remedy : str or None
        How to correct it. `remedy.options` lists the options that it names, each with a `name` and a `value`.

    Examples
    --------
    >>> import betahat as bh
    >>> try:
    ...     bh.fit("y ~ x", {"x": [1, 2, None], "y": [1, 3, 2]}, missing="raise")
    ... except bh.BetahatError as error:
    ...     print(error.column, error.location, error.remedy.options[0], sep="; ")
    x; row 2; missing='drop'
    """

    def __init__(
        self, cause: Text = "", remedy: Text | None = None, *, column: str | None = None, location: str | None = None
    ) -> None:
        self.remedy = Message(remedy) if remedy else None
        self.column, self.location = column, location
        super().__init__(Message(t"{cause} {remedy}" if remedy else cause))

    def __str__(self) -> str:
        return str(self.args[0])

    def extend_message(self, prefix: str = "", suffix: str = "") -> Self:
        """Add context around the message, in place, so that the attributes and options are preserved."""
        self.args = (Message(t"{prefix}{self.args[0]}{suffix}"),)
        return self


class BetahatWarning(UserWarning):
    """A result that is valid, but has a caveat such as dropped rows.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=bh.BetahatWarning):
    ...     fit = bh.fit("y ~ a + b", {"y": [1, 3, 2, 5], "a": [1, 2, 3, 4], "b": [2, 4, 6, 8]})
    >>> fit.aliased
    ('b',)
    """


def issue_warning(message: Text) -> None:
    """Issue a BetahatWarning that points at the first stack frame outside the package."""
    frame, depth = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(Message(message), BetahatWarning, stacklevel=depth)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an error that names the `extra` that provides it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise BetahatError(f"This needs the package {module}.", f"Install betahat[{extra}].") from error


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    """Join the first `max_count` items with commas, and count the others."""
    texts = [str(item) for item in items]
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def join_options(options: Iterable[Option], separator: str) -> Template:
    first, *others = options
    return sum((t"{separator}{option}" for option in others), t"{first}")


def suggest_match(name: str, candidates: Sequence[str]) -> str:
    matches = get_close_matches(name, candidates, n=1)
    return f"Did you mean {matches[0]!r}?" if matches else f"Choose from {format_list(map(repr, candidates), 20)}."


def check_choice(option: str, value: object, choices: Sequence[object]) -> None:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise BetahatError(t"{Option(option)} must be one of {format_list(map(repr, choices), 20)}, not {value!r}.")


def format_rounded(value: float, sign: str = "", digits: int = 3) -> str:
    """Return a few significant digits. `sign` is "+" to show the sign of a positive number."""
    return f"{float(f'{value:.{digits}g}') + 0.0:{sign},.9g}"
