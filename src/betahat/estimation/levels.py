"""Resolve the observed levels of each categorical, and their order."""

from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from math import prod

import numpy as np

from betahat.accumulation.group_tables import GroupTables
from betahat.encoding.coding import LevelCoding
from betahat.encoding.design import Design
from betahat.encoding.layout import Layout
from betahat.encoding.structure import Structure, Term
from betahat.linalg.factorize import is_identity_map
from betahat.linalg.types import Array

MAX_EXPLICIT_LEVELS = 500
# Exact elimination takes each column's mean in each level. Iterating costs about four times as much for each column.
_MAX_CHEAP_MEANS, _ITERATION_COST = 1 << 20, 4


def find_observed_levels(tables: GroupTables, factor: int) -> Array:
    """Return the indexes of the levels that occur in a usable row."""
    return tables.sums[factor,].observed_groups


def choose_eliminated_factors(design: Design, tables: GroupTables | None) -> Design:
    """Absorbed factors after the first are columns of the model while that is cheap. Otherwise all are eliminated."""
    structure = design.structure
    if tables is None or len(structure.slopes) == len(structure.absorbed):
        return design
    counts = [len(find_observed_levels(tables, factor)) for factor in range(len(structure.factors))]
    level_count = sum(counts[term.grouping[0]] for term in structure.terms if term.absorbed)
    groupings = structure.fully_eliminated.dense_by_grouping.items()
    column_count = sum(len(dense) * prod(counts[factor] for factor in grouping) for grouping, dense in groupings)
    is_costly = level_count * counts[structure.absorbed[0]] > _MAX_CHEAP_MEANS
    if level_count > MAX_EXPLICIT_LEVELS or (is_costly and level_count > _ITERATION_COST * column_count):
        return replace(design, structure=structure.fully_eliminated)
    return design


def eliminate_single_factor(design: Design, tables: GroupTables | None, cluster_columns: Collection[str]) -> Design:
    """Return the same model with columns for all absorbed factors but one, whatever their order in the formula.

    That one is the cluster column, or else the largest. `design` is returned if the others have too many levels.
    """
    structure = design.structure
    if tables is None or len(structure.slopes) < 2 or any(structure.slopes.values()):
        return design
    counts = {factor: len(find_observed_levels(tables, factor)) for factor in structure.slopes}
    candidates = [factor for factor in counts if sum(counts.values()) - counts[factor] <= MAX_EXPLICIT_LEVELS]
    best = max(candidates, key=lambda f: (structure.factors[f].column in cluster_columns, counts[f]), default=None)
    if best is None or structure.absorbed == (best,):
        return design
    others = [Term((structure.factors[f],), range(1), (f,), absorbed=True) for f in counts if f != best]
    terms = (*others, *structure.fully_eliminated.terms)
    return replace(design, structure=replace(structure, terms=terms, absorbed=(best,)))


@lru_cache(maxsize=256)
def _get_numeric_layout(structure: Structure) -> Layout:
    return Layout(structure, ())


def resolve_levels(design: Design, tables: GroupTables | None) -> tuple[Layout, GroupTables | None]:
    """Return the layout, and the tables in the order of its levels."""
    structure = design.structure
    if tables is None:
        return _get_numeric_layout(structure), None
    codings, level_maps = [], []
    for factor, (variable, levels) in enumerate(zip(structure.factors, tables.levels, strict=True)):
        observed = find_observed_levels(tables, factor)
        observed_levels = levels[observed]
        # Sorting a million absorbed levels is deferred until they are listed.
        coding = LevelCoding.from_levels(variable, design, observed_levels, ordered=factor not in structure.absorbed)
        new_indexes = np.full(len(levels), -1)
        new_indexes[observed] = coding.find_levels(observed_levels) if variable.basis else coding.positions
        codings.append(coding)
        level_maps.append(None if is_identity_map(new_indexes) else new_indexes)
    tables = tables.recode_levels(level_maps, tuple(coding.levels for coding in codings))
    if any(variable.basis for variable in structure.factors):
        # Several values can share a bin.
        tables = replace(tables, sums={grouping: table.merge_duplicates() for grouping, table in tables.sums.items()})
    return Layout(structure, codings), tables
