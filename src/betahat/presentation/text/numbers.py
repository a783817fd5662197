"""Formatting of numbers for display."""

import math
from collections.abc import Iterable


def format_number(value: float, digits: int = 4) -> str:
    """Return `value` to `digits` significant digits, without an exponent unless it is very large or small."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else f"{value:g}"
    if not value:
        return "0"
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits - 1}e}"
    magnitude = int(f"{value:.{digits - 1}e}".partition("e")[2])
    return f"{value:,.{max(digits - 1 - magnitude, 0)}f}"


def format_p_value(p: float) -> str:
    if math.isnan(p):
        return "NaN"
    return "<1e-16" if p < 1e-16 else f"{p:.0e}" if p < 1e-4 else f"{p:.4f}" if p < 0.01 else f"{p:.3f}"


def align_decimals(texts: Iterable[str]) -> list[str]:
    """Pad numbers so that their decimal points line up."""
    parts = [text.partition(".") for text in texts]
    integer_width = max((len(integer) for integer, _, _ in parts), default=0)
    fraction_width = max((len(point + fraction) for _, point, fraction in parts), default=0)
    return [
        integer.rjust(integer_width) + (point + fraction).ljust(fraction_width) for integer, point, fraction in parts
    ]
