"""Convert a fit to a record of builtin values and arrays."""

from collections.abc import Iterable
from dataclasses import asdict, replace

import numpy as np

from betahat._version import __version__
from betahat.accumulation.group_tables import GroupTables
from betahat.accumulation.row_order import RowOrder
from betahat.accumulation.statistics import SufficientStatistics
from betahat.encoding.design import Design
from betahat.encoding.structure import Structure
from betahat.estimation.levels import find_observed_levels
from betahat.estimation.notes import Note
from betahat.inference.covariance import Covariance
from betahat.inference.covariances import write_vcov_record
from betahat.inference.result import FitResult
from betahat.linalg.gram import Gram
from betahat.linalg.types import Array
from betahat.serialization import schema
from betahat.serialization.json_file import FORMAT, VERSION
from betahat.serialization.schema import Record, convert_to_builtins

_HEADER = {"format": FORMAT, "version": VERSION, "written_by": f"betahat {__version__}"}


def encode_result(result: FitResult, row_order: RowOrder | None = None) -> Record:
    estimate = result.estimate
    result_record = schema.ResultRecord(
        response=estimate.target,
        coefficients=[
            schema.CoefficientRecord(name, _encode_float(value), _encode_float(se))
            for name, value, se in zip(estimate.names, result.coef, result.se, strict=True)
        ],
        solver=schema.SolverRecord(**estimate.solver.get_state()),
        covariance=_encode_covariance(result.covariance),
        remarks=_encode_notes(result.stored_notes),
    )
    # The keys that people read come first.
    record = _HEADER | {"formula": None} | convert_to_builtins(result_record)
    record["covariance"] |= write_vcov_record(result.covariance.kind)
    return record | encode_statistics(estimate.design, replace(estimate.equations.sums, order=row_order))


def encode_statistics(design: Design, statistics: SufficientStatistics) -> Record:
    structure, dropped = design.structure, statistics.dropped
    tables = statistics.tables and _drop_unobserved_levels(statistics.tables).convert_explicit()
    record = schema.StatisticsRecord(
        formula=structure.formula.text,
        columns=_encode_columns(design),
        dot=structure.dot,
        options=schema.OptionsRecord.from_options(design.options),
        learned=[
            schema.TransformRecord(
                node.label, {name: np.asarray(array) for name, array in design.transform_state[node].items()}
            )
            for node in structure.transform_calls
        ],
        preprocessing=schema.PreprocessingRecord(**asdict(design.preprocessing)) if design.preprocessing else None,
        rows=schema.RowCountsRecord(
            used=int(statistics.n),
            incomplete=int(dropped.incomplete),
            missing_by_column={name: int(count) for name, count in dropped.by_column.items()},
            excluded=int(dropped.excluded),
            weightless=int(dropped.zero_weight),
            sum_of_log_weights=float(statistics.log_weights),
        ),
        row_order=_encode_row_order(statistics.order) if statistics.order else None,
        sums=_encode_gram(structure, statistics.gram),
        categoricals=[
            schema.CategoricalRecord(factor.label, encode_levels(levels))
            for factor, levels in zip(structure.factors, tables.levels if tables else (), strict=True)
        ],
        tables=_encode_tables(structure, tables) if tables else [],
    )
    return _HEADER | convert_to_builtins(record)


def _encode_float(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _encode_columns(design: Design) -> list[schema.ColumnRecord]:
    # The level order of a column that is not a term, such as a cluster identifier, has no effect.
    factor_columns = {factor.column for factor in design.structure.factors}
    return [
        schema.ColumnRecord(
            name=name,
            kind=column.kind,
            declared=column.declared,
            order=encode_levels(column.order) if column.order is not None and name in factor_columns else None,
            float32=column.is_float32,
            numeric_level_names=column.has_numeric_level_names,
            time_zone=column.time_zone,
            case_sensitive=column.is_case_sensitive,
        )
        for name, column in design.types.items()
    ]


def encode_levels(levels: Array) -> schema.LevelsRecord:
    values = levels.tolist()
    match levels.dtype.kind:
        case "f":
            return schema.RealLevels([value if np.isfinite(value) else str(value) for value in values])  # type: ignore[misc]
        case "b":
            return schema.BooleanLevels(values)
        case "i" | "u":
            return schema.IntegerLevels(values)
    return schema.TextLevels(values)


def _encode_row_order(order: RowOrder) -> schema.RowOrderRecord:
    columns = {
        name: (float(value.real), float(value.imag), float(squares)) for name, (value, squares) in order.columns.items()
    }
    return schema.RowOrderRecord(int(order.row_count), columns)


def _encode_gram(structure: Structure, gram: Gram) -> schema.SumsRecord:
    names = [
        f"{structure.get_dense_label(span.start)}{f'[{number}]' * (len(span) > 1)}"
        for span in structure.products.values()
        for number in range(1, len(span) + 1)
    ]
    rounding = gram.rounding
    return schema.SumsRecord(
        columns=["1", *names[1:], *(response.label for response in structure.formula.responses)],
        least=gram.minimum,
        greatest=gram.maximum,
        products=schema.ProductsRecord(gram.products.hi, gram.products.lo),
        rounding=encode_rounding(rounding.shifts, rounding.squares, gram.products.hi[0]) if rounding else None,
    )


def encode_rounding(shifts: Array, squares: Array, column_sums: Array) -> schema.RoundingRecord:
    """Each chunk has a row of `shifts`, but the error bound depends only on their weighted mean and covariance."""
    offsets = (shifts - column_sums / column_sums[0])[:, 1:]
    fractions = squares[:, 0] / (squares[:, 0].sum() or 1.0)
    offset = fractions @ offsets
    spread = np.linalg.qr(np.sqrt(fractions)[:, None] * (offsets - offset)).R
    return schema.RoundingRecord(squares.sum(axis=0), offset, spread[spread.any(axis=1)])


def _encode_tables(structure: Structure, tables: GroupTables) -> list[schema.GroupTableRecord]:
    return [
        schema.GroupTableRecord(
            categoricals=grouping,
            cells=np.array(table.get_codes()),
            pairs=np.array(np.divmod(tables.pair_keys[grouping], structure.dense_count)),
            products=schema.ProductsRecord(table.sums.hi.T, table.sums.lo.T),
        )
        for grouping, table in tables.sums.items()
    ]


def _drop_unobserved_levels(tables: GroupTables) -> GroupTables:
    """Remove the levels that occur only in dropped rows, or in none."""
    new_codes, new_levels = [], []
    for factor, levels in enumerate(tables.levels):
        observed = find_observed_levels(tables, factor)
        codes = np.full(len(levels), -1)
        codes[observed] = np.arange(len(observed))
        new_codes.append(codes)
        new_levels.append(levels[observed])
    return tables.recode_levels(new_codes, tuple(new_levels))


def _encode_covariance(covariance: Covariance) -> schema.CovarianceRecord:
    satterthwaite = covariance.satterthwaite
    return schema.CovarianceRecord(
        kind=write_vcov_record(covariance.kind)["kind"],
        df=None if covariance.middle is None else int(covariance.df),
        matrix=covariance.middle,
        unknown=covariance.unknown,
        noise_floor=float(covariance.noise_floor),
        satterthwaite=None if satterthwaite is None else schema.SatterthwaiteRecord(**vars(satterthwaite)),
        notes=_encode_notes(covariance.notes),
    )


def _encode_notes(notes: Iterable[Note]) -> list[schema.NoteRecord]:
    return [schema.NoteRecord(str(note.text), bool(note.is_warning)) for note in notes]
