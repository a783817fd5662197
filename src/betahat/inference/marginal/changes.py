"""The changes of a predictor that effects() lists: a level, a step, a jump, or a segment of a curve."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from betahat.encoding.dates import CATEGORICAL_DATE_FUNCTIONS
from betahat.encoding.variables import Variable
from betahat.estimation.estimate import Estimate
from betahat.formula.spellings import is_text_literal
from betahat.formula.syntax import Node
from betahat.inference.marginal import wording
from betahat.inference.marginal.combinations import get_variables
from betahat.inference.marginal.derivatives import is_comparison
from betahat.inference.marginal.distribution import ValueRange, compute_cut_points, get_value_range
from betahat.inference.marginal.operands import Setting, assign_columns, encode_level, get_input_columns
from betahat.inference.original_scale import LOGARITHMS
from betahat.inference.terms import list_reported_terms
from betahat.inference.training import TrainingRows
from betahat.sources.temporal import parse_iso_date


class Change(NamedTuple):
    """Empty settings mean that there is no single effect."""

    description: wording.Description
    before: Setting
    after: Setting


@dataclass(frozen=True, eq=False)
class PredictorChanges:
    estimate: Estimate
    training: TrainingRows | None

    @cached_property
    def groups(self) -> list[list[Variable]]:
        """The variables, grouped where they share input columns and so move together, as x and I(x**2) do."""
        columns = {v: get_input_columns(self.estimate, v) for v in get_variables(list_reported_terms(self.estimate))}
        # A season, such as month(d), is compared with the trend in d held fixed, and the trend within a season.
        columns |= {v: [v.label] for v in columns if v.node.is_call_to(*CATEGORICAL_DATE_FUNCTIONS)}
        # The indicator of an imputed column is compared with the column held at its mean.
        columns |= {v: [v.label] for v in columns if self.estimate.design.imputes and v.node.is_call_to("is.na")}
        linked: dict[str, set[str]] = {}
        for names in columns.values():
            merged = set().union(*(linked.get(name, {name}) for name in names))
            linked |= dict.fromkeys(merged, merged)
        groups: dict[str, list[Variable]] = {}
        for variable, names in columns.items():
            if names:
                groups.setdefault(min(linked[names[0]]), []).append(variable)
        return list(groups.values())

    @cached_property
    def _value_ranges(self) -> dict[Variable, ValueRange | None]:
        scalars = [v for group in self.groups for v in group if not v.categorical and v.basis is None]
        return {variable: get_value_range(self.estimate, variable, self.training) for variable in scalars}

    def get_levels(self, variable: Variable) -> list[str]:
        """Return the level names of a categorical or a 0/1 number, and none for any other variable."""
        if variable.categorical:
            return self.estimate.layout.get_coding(variable).names
        return ["0", "1"] if (value_range := self._value_ranges.get(variable)) and value_range.is_binary else []

    def iter_changes(self, group: list[Variable]) -> Iterator[Change]:
        structure = self.estimate.design.structure
        names = list(dict.fromkeys(name for v in group for name in get_input_columns(self.estimate, v)))
        label = ", ".join(names)
        is_fixed = any({*names} & {*node.list_columns()} for node in (*structure.offsets, *structure.formula.absorbed))
        if len(group) == 1 and self.get_levels(group[0]) and not is_fixed:
            yield from self._iter_levels(group[0])
            return
        periodic = [v for v in group if any(node.is_call_to("sin", "cos", "fourier") for node in v.node.iter_nodes())]
        jumps = [v for v in group if _get_threshold(v)]
        smooth = [v for v in group if v not in periodic and v not in jumps]
        is_step = len(smooth) == 1 and smooth[0].basis is None and not self.get_levels(smooth[0])
        discrete = [v for v in smooth if self.get_levels(v)]
        if is_fixed or discrete or (len(names) > 1 and not (is_step and len(group) == 1)):
            steps = [v for v in (*jumps, *discrete) if v.basis or any(map(is_comparison, v.node.iter_nodes()))]
            yield Change(wording.describe_inseparable(label, group, steps), {}, {})
            return
        excluded = {"periodic part": periodic, "jump": jumps}
        qualifiers = [wording.describe_exclusion(variables, kind) for kind, variables in excluded.items() if variables]
        if smooth:
            for change in [self._build_step(smooth[0])] if is_step else self._iter_segments(smooth, label):
                yield change._replace(description=change.description.add_qualifiers(*qualifiers))
        yield from (self._build_jump(variable, group, label) for variable in jumps)
        if periodic:
            yield Change(wording.describe_periodic(label, periodic), {}, {})

    def _is_date(self, name: str) -> bool:
        return name in self.estimate.design.types and self.estimate.design.types[name].kind == "date"

    def _iter_levels(self, variable: Variable) -> Iterator[Change]:
        baseline, *levels = self.get_levels(variable)
        for index, level in enumerate(levels, 1):
            before, after = ({variable: encode_level(self.estimate, variable, code)} for code in (0, index))
            if variable.categorical:
                yield Change(wording.describe_level(variable, level, baseline), before, after)
            else:
                yield Change(wording.describe_indicator(variable), before, after)

    def _build_step(self, variable: Variable) -> Change:
        """The step is one unit or 1%, or the largest power of ten within the training range if that is less."""
        node, value_range = variable.node, self._value_ranges[variable]
        span = value_range.high - value_range.low if value_range and value_range.low < value_range.high else math.inf
        subject = node.children[0] if node.is_call_to("log", "log2", "log10", "scale", "center") else node
        column_type = self.estimate.design.types.get(subject.value) if subject.kind == "name" else None
        unit = "day" if column_type and column_type.kind in ("date", "duration") else "unit"
        if node.is_call_to("log", "log2", "log10"):
            unit, span = "%", 100 * math.expm1(min(span * LOGARITHMS[node.value], 1))
        elif node.is_call_to("scale"):
            unit = "standard deviation"
        step_size = 10.0 ** math.floor(math.log10(min(span, 1)) + 1e-9)
        step = math.log1p(step_size / 100) / LOGARITHMS[node.value] if unit == "%" else step_size
        description = wording.describe_step(variable, subject, step_size, unit)
        return Change(description, {variable: np.zeros(1)}, {variable: np.array([step])})

    def _build_jump(self, variable: Variable, group: list[Variable], name: str) -> Change:
        types = self.estimate.design.types
        time_zone = types[name].time_zone if name in types else None
        condition, threshold = _get_threshold(variable, time_zone)  # type: ignore[misc]
        setting = assign_columns(self.estimate, group, {name: threshold})
        text = wording.format_value(threshold, self._is_date(name), time_zone)
        before, after = ({**setting, variable: np.array([value])} for value in (0.0, 1.0))
        return Change(wording.describe_jump(variable, condition, name, text), before, after)

    def _iter_segments(self, variables: list[Variable], name: str) -> Iterator[Change]:
        points = compute_cut_points(self.estimate, variables, name, self.training)
        if len(points) < 2:
            yield Change(wording.describe_inseparable(name, variables, ()), {}, {})
            return
        # Round the points to digits that keep them distinct. The ends move inwards, to stay within the data.
        spacing, is_date = np.diff(points).min(), self._is_date(name)
        scale = (1 if spacing >= 2 else 86_400) if is_date else 10.0 ** (2 - math.floor(math.log10(spacing)))
        points[[0, -1]] += np.array([0.499, -0.499]) / scale
        points = np.unique((points * scale).round() / scale)
        comparisons = list(
            dict.fromkeys(node for v in variables for node in v.node.iter_nodes() if is_comparison(node))
        )
        for pair in pairwise(points.tolist()):
            start, end = (wording.format_value(point, is_date) for point in pair)
            before, after = (assign_columns(self.estimate, variables, {name: point}) for point in pair)
            yield Change(wording.describe_segment(name, start, end, comparisons), before, after)


def _get_threshold(variable: Variable, time_zone: str | None = None) -> tuple[Node, float] | None:
    """Return the comparison and its constant, for a variable such as I(x > 2)."""
    node = variable.node
    while node.kind == "group" or node.is_call_to("I"):
        node = node.children[0]
    if node.kind == "binary" and node.value in ("<", "<=", ">", ">="):
        for column, constant in (node.children, node.children[::-1]):
            sign, literal = (-1, constant.children[0]) if constant.kind == "negate" else (1, constant)
            if column.kind == "name" and literal.kind == "literal" and isinstance(literal.value, float):
                return node, sign * literal.value
            if (
                column.kind == "name"
                and is_text_literal(constant)
                and (days := parse_iso_date(constant.value, time_zone)) is not None
            ):
                return node, days
    return None
