"""The candidate terms of a design, the criterion on its rows, and the formula of the terms that a search selects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress

import numpy as np

from betahat import limits
from betahat.accumulation.statistics import accumulate_statistics
from betahat.encoding.design import Design
from betahat.encoding.preprocessing import build_indicator_node
from betahat.errors import BetahatError, Option, check_choice, format_count, join_options
from betahat.estimation.equations import NormalEquations
from betahat.estimation.notes import Note
from betahat.execution.scan import Scan
from betahat.formula.formatting import format_formula
from betahat.formula.syntax import Node
from betahat.formula.terms import expand_terms
from betahat.linalg.double_double import DoubleDouble
from betahat.selection.fold_plan import FoldPlan
from betahat.selection.fold_sums import FoldSums
from betahat.selection.subsets import SweptModels
from betahat.selection.term_search import TermSearch

_METHODS = {
    "forward": TermSearch.search_forward,
    "backward": TermSearch.search_backward,
    "best": TermSearch.search_best,
}
_CRITERIA = {"cv": "cross-validated error", "bic": "BIC", "aic": "AIC"}

type TermNodes = tuple[Node, ...]


@dataclass(frozen=True)
class TermSelection:
    method: str
    criterion: str
    plan: FoldPlan

    def __post_init__(self) -> None:
        check_choice("method", self.method, list(_METHODS))
        check_choice("criterion", self.criterion, list(_CRITERIA))

    def check_design(self, design: Design) -> None:
        """Refuse what cannot be searched, before any pass over the rows."""
        structure = design.structure
        if self.criterion != "cv" and self.plan != FoldPlan(time=self.plan.time if design.has_shifts else None):
            options = join_options([Option(name) for name in ("folds", "seed", "time", "groups", "shuffle")], ", ")
            raise BetahatError(t"{Option('criterion', self.criterion)} has no folds.", t"Leave out {options}.")
        if len(structure.formula.responses) > 1:
            raise BetahatError("Terms are selected for one response at a time.", "Give the formula one response.")
        if structure.instruments or structure.has_smooths:
            raise BetahatError(
                "Terms are selected by least squares, so the formula cannot have s() or instruments.",
                "Use ns(x, df=5) for a curve.",
            )
        if structure.absorbed and self.criterion == "cv":
            raise BetahatError(
                t"{Option('criterion', 'cv')} cannot select terms beside absorbed effects.",
                t"Pass {Option('criterion', 'bic')}, or write the categorical as a term.",
            )
        max_count = limits.MAX_BEST_SUBSET_TERMS_CV if self.criterion == "cv" else limits.MAX_BEST_SUBSET_TERMS
        if self.method == "best" and (count := len(expand_terms(structure.formula, structure.dot).terms)) > max_count:
            raise BetahatError(
                t"{Option('method', 'best')} searches at most {max_count} terms under "
                t"{Option('criterion', self.criterion)}, and the formula has {count}.",
                t"Pass {Option('method', 'forward')}, or list fewer terms.",
            )

    def select_formula(self, design: Design, scan: Scan) -> tuple[str, list[Note]]:
        """Return the formula of the selected terms, and notes on the search. `design` has its transforms fitted."""
        equations, splits = self._accumulate_splits(design, scan)
        row_count = equations.sums.n
        if self.method != "forward" and equations.layout.column_count + equations.fixed_effects.rank >= row_count:
            raise BetahatError(
                t"{Option('method', self.method)} needs more rows than coefficients, but there are {row_count:,} rows.",
                t"Pass {Option('method', 'forward')}.",
            )
        # With a column for every level, a term spans the same space whichever other terms are selected.
        equations = equations.recode_categoricals(all_levels=True)
        expanded = expand_terms(design.structure.formula, design.structure.dot)
        terms, members = expanded.terms, [set(term) for term in expanded.terms]
        columns = _list_term_columns(equations, terms)
        null_model = SweptModels.from_splits(equations, splits, np.fromiter(chain.from_iterable(columns), int))
        column_counts = np.array([*map(len, columns)], dtype=int)
        requires = np.array([other < term for term in members for other in members], dtype=bool)
        rank_cost = {"cv": 0, "aic": 2, "bic": math.log(row_count)}[self.criterion] / row_count
        search = TermSearch(null_model, column_counts, requires.reshape(len(terms), len(terms)), rank_cost, row_count)
        selected = tuple(compress(terms, _METHODS[self.method](search)))
        method = "Best-subset" if self.method == "best" else self.method.capitalize()
        text = (
            f"{method} selection by {_CRITERIA[self.criterion]} kept {len(selected):,} of "
            f"{format_count(len(terms), 'term')}, on {format_count(row_count, 'row')}."
        )
        if dropped_count := equations.sums.dropped.incomplete:
            text += f" It dropped {format_count(dropped_count, 'row')} with missing values in the candidate columns."
        formula = format_formula(design.structure.formula, replace(expanded, terms=selected))
        return formula, [Note(text, bool(dropped_count))]

    def _accumulate_splits(
        self, design: Design, scan: Scan
    ) -> tuple[NormalEquations, list[tuple[DoubleDouble, DoubleDouble]]]:
        """Return the equations of all rows, and each split's training and test cross-products, from one pass."""
        if self.criterion != "cv":
            # Only exact sums show that absorbed levels span a column.
            statistics = accumulate_statistics(design, scan, exact=bool(design.structure.absorbed))
            equations = NormalEquations.from_statistics(design, statistics)
            return equations, [(equations.gram, equations.gram)]
        sums = self.plan.run_on_folds(design, scan, lambda folds: FoldSums.from_rows(design, scan, folds))
        pairs = zip(sums.training_masks, sums.test_folds, strict=True)
        splits = [(sums.sum_folds(mask), sums.test_grams[..., fold]) for mask, fold in pairs]
        return sums.build_equations(np.ones(len(sums.row_counts), dtype=bool))[0], splits


def _list_term_columns(equations: NormalEquations, terms: Sequence[TermNodes]) -> list[list[int]]:
    """Return the columns of each term, with the missing-value indicators that imputation adds for its variables."""
    spans = {
        frozenset(v.node for v in term.variables): span
        for term, span in equations.layout.spans.items()
        if not term.absorbed
    }
    columns = [list(spans.pop(frozenset(term), ())) for term in terms]
    for term, term_columns in zip(terms, columns, strict=True):
        for name in dict.fromkeys(name for node in term for name in node.list_columns()):
            term_columns += spans.get(frozenset([build_indicator_node(name)]), ())
    return columns
