"""Notes on how the rows were read, which cannot be derived from an estimate."""

from collections.abc import Iterator
from functools import partial

from betahat.accumulation.statistics import SufficientStatistics
from betahat.encoding.design import Design
from betahat.encoding.inputs import Inputs
from betahat.encoding.layout import Layout
from betahat.encoding.text_numbers import check_text_numbers
from betahat.estimation.levels import find_observed_levels
from betahat.estimation.notes import Note, iter_data_notes
from betahat.execution.scan import Scan
from betahat.sources.source import Chunk


def collect_reading_notes(design: Design, statistics: SufficientStatistics, scan: Scan) -> tuple[Note, ...]:
    return (*map(Note, scan.source.get_notes()), *_iter_text_number_notes(design, statistics, scan))


def collect_input_notes(design: Design, layout: Layout, statistics: SufficientStatistics, scan: Scan) -> list[Note]:
    """Return the reading notes and those on dropped rows and levels, for output that has no FitResult."""
    return [*collect_reading_notes(design, statistics, scan), *iter_data_notes(design, layout, statistics.dropped)]


def _iter_text_number_notes(design: Design, statistics: SufficientStatistics, scan: Scan) -> Iterator[Note]:
    if not (tables := statistics.tables):
        return
    for factor, variable in enumerate(design.structure.factors):
        if factor not in design.structure.absorbed:
            levels = tables.levels[factor][find_observed_levels(tables, factor)]
            if text := check_text_numbers(design, variable, levels, partial(_locate_in_source, design, scan)):
                yield Note(text, True)


def _locate_in_source(design: Design, scan: Scan, name: str, level: str) -> str | None:
    """Return the location of the first row in which column `name` equals `level`."""
    if scan.source.single_pass:
        return None
    return scan.map_reduce({name: design.types[name]}, 1, partial(_locate_in_chunk, name, level), _select_first)


def _locate_in_chunk(name: str, level: str, chunk: Chunk) -> str | None:
    return Inputs(chunk, {name: chunk.read_column(name)}, chunk.row_count).locate_level(name, level)


def _select_first(earlier: str | None, later: str | None) -> str | None:
    return earlier or later
