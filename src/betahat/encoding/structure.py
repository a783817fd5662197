"""Which columns and which sums a model needs. This follows from the formula and the columns' types alone.

Each term is a product of numbers, its *dense* columns, within each group of a *grouping* of categoricals.
The dense columns of a model are the ones, then those of each distinct product, then the responses.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, combinations_with_replacement, islice
from math import prod

import numpy as np

from betahat import limits
from betahat.encoding import expressions
from betahat.encoding.absorbed import list_components, parse_absorbed_effect
from betahat.encoding.nesting import Block, find_finer_groupings
from betahat.encoding.transforms import TRANSFORMS
from betahat.encoding.variables import Variable
from betahat.errors import BetahatError
from betahat.formula.syntax import Node
from betahat.formula.terms import ExpandedTerms, Formula, expand_terms, parse_formula
from betahat.linalg.types import Array
lazy from betahat.encoding.preprocessing import adapt_terms

# Indices into Structure.factors, in ascending order.
Grouping = tuple[int, ...]

_MAX_CATEGORICAL_BOOLEANS = 8


def join_groupings(*groupings: Iterable[int]) -> Grouping:
    return tuple(sorted({factor for grouping in groupings for factor in grouping}))


def iter_block_pairs[T](
    blocks: Collection[tuple[Grouping, T]], explicit: Iterable[Grouping]
) -> Iterator[tuple[tuple[Grouping, T], tuple[Grouping, T]]]:
    """Yield each unordered pair of blocks, except for those of two different `explicit` groupings."""
    explicit = set(explicit)
    others = [block for block in blocks if block[0] not in explicit]
    yield from combinations_with_replacement(others, 2)
    for block in blocks:
        if block[0] in explicit:
            yield from ((other, block) for other in (*others, block))


@dataclass(frozen=True, eq=False)
class Term:
    variables: tuple[Variable, ...]
    dense: range
    grouping: Grouping
    # The categoricals that get a column for every level, because no other term spans their baseline.
    full_rank_factors: frozenset[Variable] = frozenset()
    absorbed: bool = False
    endogenous: bool = False

    @property
    def label(self) -> str:
        return ":".join(variable.label for variable in self.variables) or "Intercept"

    @property
    def numbers(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if not variable.categorical)


@dataclass(frozen=True, eq=False)
class Structure:
    formula: Formula
    dot: tuple[str, ...]
    offsets: tuple[Node, ...]
    intercept: bool  # also true where absorbed levels span it
    terms: tuple[Term, ...]
    products: dict[tuple[Variable, ...], range]
    factors: tuple[Variable, ...]
    # The categoricals that are eliminated from the sums; any other absorbed ones are terms, placed first.
    absorbed: Grouping
    # The categoricals whose groups each have separate sums.
    by: Grouping
    # For each absorbed factor, the dense columns that have a slope in each of its levels.
    slopes: dict[int, tuple[int, ...]]
    # The excluded instruments have sums, but no columns in the model.
    instruments: tuple[Term, ...] = ()
    # In a reduced form, the structure whose sums it shares.
    parent: Structure | None = None

    @cached_property
    def summed_terms(self) -> tuple[Term, ...]:
        return self.parent.summed_terms if self.parent else (*self.terms, *self.instruments)

    @cached_property
    def reduced_form(self) -> Structure:
        """The model of the exogenous terms followed by the instruments, on the same indicator columns."""
        terms = tuple(term for term in self.summed_terms if not term.endogenous)
        return replace(self, terms=terms, instruments=(), parent=self) if self.instruments else self

    @cached_property
    def instrument_variables(self) -> frozenset[Variable]:
        """The variables that only instruments use, and that a prediction therefore does not need."""
        if not self.instruments:
            return frozenset()
        slope_columns = set(chain.from_iterable(self.slopes.values()))
        needed = [
            *(variable for term in self.terms for variable in term.variables),
            *(self.factors[factor] for factor in (*self.slopes, *self.by)),
            *(variables[0] for variables, dense in self.products.items() if dense.start in slope_columns),
        ]
        instruments = frozenset(variable for term in self.instruments for variable in term.variables)
        return instruments.difference(needed, *map(list_components, needed))

    @cached_property
    def fully_eliminated(self) -> Structure:
        """The same model with no columns for absorbed levels. It needs the same sums."""
        terms = tuple(term for term in self.terms if not term.absorbed)
        return self if terms == self.terms else replace(self, terms=terms, absorbed=tuple(self.slopes))

    @cached_property
    def dense_predictor_count(self) -> int:
        """The number of dense columns before the responses."""
        return max(columns.stop for columns in self.products.values())

    @cached_property
    def dense_count(self) -> int:
        return self.dense_predictor_count + len(self.formula.responses)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        in_terms = (
            part for term in self.summed_terms for variable in term.variables for part in list_components(variable)
        )
        return tuple(dict.fromkeys([*in_terms, *self._simple_factors, *chain.from_iterable(self.products)]))

    @cached_property
    def _simple_factors(self) -> tuple[Variable, ...]:
        return tuple(part for factor in self.factors for part in list_components(factor))

    @cached_property
    def pooled_variables(self) -> tuple[Variable, ...]:
        """The categoricals that have a `min_count`."""
        return tuple(variable for variable in self._simple_factors if variable.min_count)

    @cached_property
    def uses_raw_columns(self) -> bool:
        """Whether the model uses the table's columns unchanged, and computes none."""
        has_no_products = all(len(variables) <= 1 for variables in self.products)
        return has_no_products and not self.offsets and all(node.kind == "name" for node in self.expressions)

    @cached_property
    def expressions(self) -> tuple[Node, ...]:
        """Every expression evaluated for a row: responses, offsets and variables."""
        return (*self.formula.responses, *self.offsets, *(variable.node for variable in self.variables))

    @cached_property
    def label_columns(self) -> frozenset[str]:
        """The columns that are categoricals or are compared with text."""
        compared = (
            name for node in self.expressions for name, is_text in expressions.iter_column_uses(node) if is_text
        )
        return frozenset((*compared, *(str(factor.column) for factor in self._simple_factors if factor.column)))

    @cached_property
    def numeric_columns(self) -> frozenset[str]:
        """The columns that some expression uses as numbers."""
        label_nodes = {factor.node for factor in self._simple_factors if factor.column}
        nodes = [node for node in self.expressions if node not in label_nodes]
        nodes += [variable.node for variable in chain.from_iterable(self.products)]
        uses = (use for node in nodes for use in expressions.iter_column_uses(node))
        return frozenset(name for name, is_text in uses if not is_text)

    @cached_property
    def transform_calls(self) -> tuple[Node, ...]:
        """The calls that are fitted to the training rows, inner ones first."""
        return tuple(
            dict.fromkeys(n for root in self.expressions for n in root.iter_nodes() if n.is_call_to(*TRANSFORMS))
        )

    @cached_property
    def has_smooths(self) -> bool:
        return any(node.is_call_to("s") for node in self.transform_calls)

    @cached_property
    def predictor_expressions(self) -> tuple[Node, ...]:
        return *self.offsets, *(v.node for v in self.variables if v not in self.instrument_variables)

    @cached_property
    def predictor_columns(self) -> tuple[str, ...]:
        """The columns that a prediction needs."""
        return tuple(dict.fromkeys(name for node in self.predictor_expressions for name in node.list_columns()))

    @cached_property
    def finer_groupings(self) -> dict[Block, Grouping]:
        return find_finer_groupings((term.grouping, term.dense) for term in self.summed_terms if term.grouping)

    def get_indicator_grouping(self, term: Term) -> Grouping:
        """Return the grouping whose indicator columns the term combines: its own, or a finer one."""
        return self.finer_groupings.get((term.grouping, term.dense), term.grouping)

    @cached_property
    def explicit_candidates(self) -> list[Grouping]:
        """The groupings whose products with each other may be computed from explicit indicator columns."""
        # The levels of bins can be merged after the pass, and those of absorbed factors are needed as tables.
        excluded = {index for index, factor in enumerate(self.factors) if factor.basis or index in self.slopes}
        return [
            grouping
            for grouping, dense in self.dense_by_grouping.items()
            if grouping and not self.by and not dense.any() and excluded.isdisjoint(grouping)
        ]

    @cached_property
    def dense_by_grouping(self) -> dict[Grouping, Array]:
        """The dense columns that are used within each grouping. The empty grouping has them all."""
        used: dict[Grouping, set[int]] = {(): set(range(self.dense_count))}
        for term in self.summed_terms:
            used.setdefault(self.get_indicator_grouping(term), set()).update(term.dense)
        return {grouping: np.array(sorted(columns)) for grouping, columns in used.items()}

    @cached_property
    def pairs_by_grouping(self) -> dict[Grouping, Array]:
        """For each grouping, the pairs of dense columns whose products are summed by group, the ones first."""
        return self._compute_pairs(())

    @lru_cache(maxsize=16)  # noqa: B019 (build_structure caches its results too)
    def get_pairs_by_grouping(self, explicit: tuple[Grouping, ...]) -> dict[Grouping, Array]:
        """Return `pairs_by_grouping` without the tables that only pairs of `explicit` groupings need."""
        return self._compute_pairs(explicit)

    def _compute_pairs(self, explicit: tuple[Grouping, ...]) -> dict[Grouping, Array]:
        ones = np.zeros(1, dtype=np.int64)
        blocks = [*self.dense_by_grouping.items(), *(((f,), np.array([0, *self.slopes[f]])) for f in self.absorbed)]
        keys: dict[Grouping, list[Array]] = {(factor,): [ones] for factor in range(len(self.factors))}
        for (first, left), (second, right) in iter_block_pairs(blocks, explicit):
            if grouping := join_groupings(first, second, self.by):
                keys.setdefault(grouping, [ones]).append(self.compute_pair_keys(left[:, None], right).ravel())
        # Without `return_index`, np.unique imports numpy.ma, which takes longer than a small fit.
        return {grouping: np.unique(np.concatenate(arrays), return_index=True)[0] for grouping, arrays in keys.items()}

    def get_dense_label(self, column: int) -> str:
        """Return the name of the product or response that a dense column belongs to."""
        if column >= self.dense_predictor_count:
            return self.formula.responses[column - self.dense_predictor_count].label
        return next(Term(variables, dense, ()).label for variables, dense in self.products.items() if column in dense)

    def compute_pair_keys(self, left: Array, right: Array) -> Array:
        """Return one number for each unordered pair of dense columns."""
        return np.minimum(left, right) * self.dense_count + np.maximum(left, right)


@lru_cache(maxsize=256)
def build_structure(
    text: str,
    dot: tuple[str, ...],
    categorical_columns: frozenset[str],
    boolean_columns: frozenset[str],
    by: tuple[str, ...],
    indicator_columns: tuple[str, ...] = (),
    empty_columns: tuple[str, ...] = (),
) -> Structure:
    """`categorical_columns` are categorical by type; `boolean_columns` are those of them with no declared levels."""
    formula = parse_formula(text)
    expanded = expand_terms(formula, dot)
    if indicator_columns or empty_columns:
        expanded = adapt_terms(expanded, indicator_columns, empty_columns)
    offsets = tuple(map(_get_offset_argument, expanded.offsets))
    for node in (*formula.responses, *offsets):
        expressions.check_expression(node)
    nodes = dict.fromkeys(node for term in expanded.all_terms for node in term)
    variables = {node: Variable.from_node(node, categorical_columns) for node in nodes}
    variables |= _convert_booleans_to_numbers(expanded, variables, boolean_columns)
    effects = [parse_absorbed_effect(node) for node in formula.absorbed]
    absorbed = [effect.factor for effect in effects]
    numbers = {variable.node: variable for variable in variables.values() if not variable.categorical}
    slope_products = [[(numbers.setdefault(slope.node, slope),) for slope in effect.slopes] for effect in effects]
    groups = [Variable.from_node(Node("name", name), by) for name in by]
    factors = (*groups, *absorbed, *(variable for variable in variables.values() if variable.categorical))
    factor_index = {variable: index for index, variable in enumerate(factors)}

    intercept = expanded.intercept or bool(absorbed)
    products = {(): range(1)} | _assign_dense_columns(
        [
            *(tuple(variables[node] for node in term) for term in expanded.all_terms),
            *chain.from_iterable(slope_products),
        ]
    )
    slopes = {
        factor_index[factor]: tuple(products[product].start for product in factor_products)
        for factor, factor_products in zip(absorbed, slope_products, strict=True)
    }
    terms = [Term((variable,), range(1), (factor_index[variable],), absorbed=True) for variable in absorbed[1:]]
    if intercept and not absorbed:
        terms.append(Term((), range(1), ()))

    def build_terms(added: tuple[tuple[Node, ...], ...], earlier: tuple[tuple[Node, ...], ...]) -> Iterator[Term]:
        all_members = [tuple(variables[node] for node in term) for term in (*earlier, *added)] if added else []
        for members, full_rank in islice(_iter_full_rank_factors(all_members, intercept), len(earlier), None):
            dense = products[tuple(variable for variable in members if not variable.categorical)]
            yield Term(members, dense, join_groupings(factor_index[v] for v in members if v.categorical), full_rank)

    terms += [replace(term, endogenous=True) for term in build_terms(expanded.endogenous, expanded.terms)]
    terms += build_terms(expanded.terms, ())
    instruments = tuple(build_terms(expanded.instruments, expanded.terms))
    eliminated = tuple(factor_index[variable] for variable in absorbed[:1])
    structure = Structure(
        formula,
        dot,
        offsets,
        intercept,
        tuple(terms),
        products,
        factors,
        eliminated,
        tuple(range(len(by))),
        slopes,
        instruments,
    )
    return structure.fully_eliminated if any(slopes.values()) else structure


def _convert_booleans_to_numbers(
    expanded: ExpandedTerms, variables: dict[Node, Variable], boolean_columns: frozenset[str]
) -> dict[Node, Variable]:
    """Each pair of categoricals costs a table, so numerous booleans, as in one-hot data, are summed as numbers."""
    if len(boolean_columns) <= _MAX_CATEGORICAL_BOOLEANS:
        return {}
    crossed = {node for term in expanded.all_terms if len(term) > 1 for node in term}
    categoricals = [node for term in expanded.terms for node in term if variables[node].categorical]
    booleans = [
        node for node in categoricals if node.kind == "name" and node.value in boolean_columns and node not in crossed
    ]
    full_rank = categoricals[:1] if not expanded.intercept else []
    converted = (
        [node for node in booleans if node not in full_rank] if len(booleans) > _MAX_CATEGORICAL_BOOLEANS else []
    )
    return {node: replace(variables[node], categorical=False, suffix="[True]") for node in converted}


def _get_offset_argument(node: Node) -> Node:
    if len(node.children) != 1:
        raise node.build_error("offset() takes one argument.")
    return node.children[0]


def _assign_dense_columns(terms: list[tuple[Variable, ...]]) -> dict[tuple[Variable, ...], range]:
    products: dict[tuple[Variable, ...], range] = {}
    stop = 1
    for term in terms:
        numbers = tuple(variable for variable in term if not variable.categorical)
        if numbers and numbers not in products:
            start, stop = stop, stop + prod(variable.column_count for variable in numbers)
            if stop > limits.MAX_COLUMNS + 1:
                raise BetahatError(
                    f"The model has more than {limits.MAX_COLUMNS:,} columns.", "Use smaller bases or fewer terms."
                )
            products[numbers] = range(start, stop)
    return products


def _iter_full_rank_factors(
    terms: list[tuple[Variable, ...]], intercept: bool
) -> Iterable[tuple[tuple[Variable, ...], frozenset[Variable]]]:
    """R's rule: a categorical loses its baseline where an earlier term contains the other variables of its term."""
    has_constant = intercept
    term_indices: dict[Variable, set[int]] = {}
    for index, term in enumerate(terms):
        full_rank = set()
        for factor in (variable for variable in term if variable.categorical and not variable.omits_baseline):
            other_terms = [term_indices.get(variable, set()) for variable in term if variable is not factor]
            # With no intercept, the first categorical spans the constant.
            if not has_constant or (other_terms and not set.intersection(*other_terms)):
                full_rank.add(factor)
            has_constant = True
        # A term that omits a level does not span its margins.
        for variable in () if any(variable.omits_baseline for variable in term) else term:
            term_indices.setdefault(variable, set()).add(index)
        yield term, frozenset(full_rank)
