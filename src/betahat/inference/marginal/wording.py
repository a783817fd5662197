"""The labels and sentences of effects()."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from betahat.encoding.variables import Variable
from betahat.errors import format_list, format_rounded
from betahat.formula.syntax import Node
from betahat.inference.original_scale import LOGARITHMS
lazy from betahat.sources.time_zones import compute_utc_offsets


class Description(NamedTuple):
    term: str
    subject: str
    comparison: str  # or the reason that there is no single effect
    qualifiers: tuple[str, ...] = ()

    def add_qualifiers(self, *qualifiers: str) -> Description:
        return self._replace(qualifiers=(*self.qualifiers, *qualifiers))


def _join_labels(variables: Iterable[Variable]) -> str:
    return format_list(variable.label for variable in variables)


def format_unit(response: Node) -> str:
    if not response.is_call_to(*LOGARITHMS):
        return response.label
    if response.is_call_to("log1p"):
        return f"% of 1 + {response.children[0].label}"
    return "%" if response.children[0].kind == "name" else f"% of {response.children[0].label}"


def format_value(value: float, is_date: bool, time_zone: str | None = None) -> str:
    """Dates are days since 1970, and are formatted as local times in `time_zone`."""
    if is_date:
        timestamp = np.datetime64(round(value * 86_400_000), "ms")
        if time_zone:
            timestamp += compute_utc_offsets(np.array([value]), time_zone)[0]
        return np.datetime_as_string(timestamp, "ms").removesuffix(".000").removesuffix("T00:00:00")
    return f"{value + 0.0:.12g}"


def describe_level(variable: Variable, level: str, baseline: str) -> Description:
    return Description(f"{variable.label}[{level}]", f"{variable.arguments[0].label} {level}", f"against {baseline}")


def describe_indicator(variable: Variable) -> Description:
    return Description(variable.label, f"{variable.label} = 1", "against 0")


def describe_step(variable: Variable, subject: Node, step_size: float, unit: str) -> Description:
    """`unit` is "%", "day", "unit" or "standard deviation"."""
    amount = f"{step_size:g}%" if unit == "%" else unit if step_size == 1 else f"{step_size:g} {unit}s"
    return Description(variable.label, subject.label, f"for each {amount} {'later' if unit == 'day' else 'more'}")


def describe_segment(name: str, start: str, end: str, comparisons: Sequence[Node]) -> Description:
    qualifiers = tuple(f"including any jump where {comparison.label}" for comparison in comparisons)
    return Description(f"{name}[{start} to {end}]", name, f"from {start} to {end}", qualifiers)


def describe_jump(variable: Variable, condition: Node, name: str, threshold: str) -> Description:
    return Description(variable.label, f"jump at {name} = {threshold}", f"where {condition.label} becomes true")


def describe_difference(first: Description, second: Description) -> Description:
    qualifier = f"{first.subject} {first.comparison}, for {second.subject} {second.comparison}"
    subject = f"{first.subject} and {second.subject}"
    return Description(f"{first.term}:{second.term}", subject, "as a difference in differences", (qualifier,))


def describe_condition(description: Description, levels: Sequence[tuple[Variable, str]]) -> Description:
    suffix = "".join(f" at {variable.label}[{level}]" for variable, level in levels)
    qualifiers = (f"where {variable.label} is {level}" for variable, level in levels)
    return description._replace(term=description.term + suffix).add_qualifiers(*qualifiers)


def describe_average(variables: Iterable[Variable], weighted: bool) -> str:
    return f"{'weighted average' if weighted else 'averaged'} over {_join_labels(variables)} in the training rows"


def describe_subset(fraction: float) -> str:
    return f"only the {100 * fraction:.3g}% of rows for which it is estimable"


def describe_exclusion(variables: Iterable[Variable], kind: str) -> str:
    """`kind` is "jump" or "periodic part"."""
    return f"apart from the {kind} in {_join_labels(variables)}"


def describe_periodic(name: str, variables: Iterable[Variable]) -> Description:
    return Description(f"{name}[periodic]", name, f"it is periodic in {_join_labels(variables)}")


def describe_inseparable(name: str, variables: Iterable[Variable], jumps: Sequence[Variable]) -> Description:
    jump = f"it has jumps in {_join_labels(jumps)} and" if jumps else "it"
    return Description(name, name, f"{jump} cannot be varied alone in {_join_labels(variables)}")


def describe_missing_rows(description: Description) -> Description:
    return description._replace(comparison="it needs the training rows (data=)", qualifiers=())


def format_no_effect(description: Description) -> str:
    return f"{description.subject}: no single effect, as {description.comparison}; compare predictions instead"


def format_effect(description: Description, unit: str, level: float, value: float, lower: float, upper: float) -> str:
    subject = description.subject + (f" ({'; '.join(description.qualifiers)})" if description.qualifiers else "")
    if math.isnan(value):
        return f"{subject}: not estimable {description.comparison}, as it needs an aliased coefficient"
    # A narrow interval gets enough digits to distinguish its limits from the estimate.
    digits = next((d for d in range(3, 7) if len({f"{x:.{d}g}" for x in (lower, value, upper)}) == 3), 3)
    amount = format_rounded(value, "+", digits) + (unit if unit.startswith("%") else f" in {unit}")
    limits = " to ".join(format_rounded(limit, digits=digits) for limit in (lower, upper))
    interval = f", {100 * level:g}% confidence interval {limits}"
    return f"{subject}: {amount} {description.comparison}{'' if math.isnan(lower) else interval}"
