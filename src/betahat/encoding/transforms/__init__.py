"""Formula functions that are fitted to the training rows. To add one, write its class and register it here."""

import inspect
from collections import UserDict
from functools import lru_cache
from typing import Any, NamedTuple
lazy from pkgutil import resolve_name

from betahat.encoding.transforms.base import OptionError, TrainingSample, Transform, TransformState
from betahat.errors import suggest_match
from betahat.formula.syntax import Node
from betahat.sources.temporal import parse_iso_date

__all__ = [
    "TRANSFORMS",
    "TrainingSample",
    "Transform",
    "TransformCall",
    "TransformState",
    "evaluate_constant",
    "parse_transform_call",
]


class _Registry(UserDict[str, Any]):
    """An entry is a class, or "module:class" within this package, which is imported only if a formula calls it."""

    def __getitem__(self, name: str) -> type[Transform]:
        entry = self.data[name]
        return resolve_name(f"{__name__}.{entry}") if isinstance(entry, str) else entry


TRANSFORMS = _Registry(
    {
        "center": "moments:Center",
        "scale": "moments:Scale",
        "mean": "moments:Mean",
        "sd": "moments:StandardDeviation",
        "poly": "polynomial:Polynomial",
        "bins": "bins:Bins",
        "rbf": "radial:Radial",
        "bs": "splines:BSpline",
        "ns": "splines:NaturalSpline",
        "s": "smooth:Smooth",
        "fourier": "fourier:Fourier",
    }
)


# Options whose values are points on the axis of the argument, and so can be dates.
_POSITION_OPTIONS = ("edges", "knots", "boundary", "centers")


class TransformCall(NamedTuple):
    transform: Transform
    arguments: tuple[Node, ...]


@lru_cache(maxsize=1024)
def parse_transform_call(node: Node) -> TransformCall:
    """Split a call into the expressions that come first and the constant options that follow."""
    transform_type = TRANSFORMS[node.value]
    positional = [child for child in node.children if child.kind != "keyword"]
    arguments = tuple(child for child in positional if child.list_columns() and not child.is_call_to("c"))
    if (
        not arguments
        or arguments != node.children[: len(arguments)]
        or (len(arguments) > 1 and not transform_type.multivariate)
    ):
        raise node.build_error(f"{node.value}() takes one column or expression, and then its options as constants.")
    names = list(inspect.signature(transform_type).parameters)
    if len(positional) - len(arguments) > len(names):
        raise node.build_error(f"{node.value}() was given too many options.")
    options = dict(zip(names, map(evaluate_constant, positional[len(arguments) :]), strict=False))
    for child in node.children:
        if child.kind == "keyword":
            if child.value not in names:
                hint = suggest_match(child.value, names) if names else ""
                raise child.build_error(f"{node.value}() has no option {child.value!r}.", hint)
            if child.value in options:
                raise child.build_error(f"{child.value} is given twice.")
            options[child.value] = evaluate_constant(child.children[0])
    options |= {name: _convert_dates(options[name]) for name in _POSITION_OPTIONS if name in options}
    try:
        transform = transform_type(**options)
        transform.check_options(len(arguments))
    except OptionError as error:
        raise node.annotate_error(error.extend_message(f"In {node.value}(), ")) from None
    return TransformCall(transform, arguments)


def _convert_dates(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_convert_dates, value))
    days = parse_iso_date(value) if isinstance(value, str) else None
    return value if days is None else days


def evaluate_constant(node: Node) -> Any:
    if node.kind == "literal":
        return node.value
    if node.kind == "list" or node.is_call_to("c"):
        return tuple(map(evaluate_constant, node.children))
    if node.kind in ("negate", "group") and isinstance(value := evaluate_constant(node.children[0]), float):
        return -value if node.kind == "negate" else value
    raise node.build_error("An option must be a number, True, False, text in quotes, or a list such as [1, 2].")
