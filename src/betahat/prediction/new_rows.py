"""Run a predictor over a whole table, and summarise its flagged rows in one warning of each kind."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from betahat.accumulation.row_order import UNSTABLE_ORDER, RowOrder
from betahat.encoding.design import Design
from betahat.encoding.inputs import Inputs
from betahat.encoding.time_zones import check_time_zones
from betahat.errors import BetahatError, format_count
from betahat.execution.output import RowOutput
from betahat.execution.scan import Scan, add_tuples
from betahat.linalg.types import Array
from betahat.prediction.predictor import Predictor
from betahat.prediction.row_flags import RowFlag
from betahat.sources.source import Chunk, ColumnType, Source

_MAX_LISTED_REASONS = 6


@dataclass(frozen=True)
class FlagSummary:
    """For each reason, and whether its rows were still predicted: how many rows, and the first of them."""

    counts: dict[tuple[str, bool], tuple[int, str]] = field(default_factory=dict)

    @staticmethod
    def from_flags(chunk: Chunk, flags: list[RowFlag]) -> FlagSummary:
        def format_first_row(flag: RowFlag) -> str:
            return f"{flag.example} at {chunk.format_location(chunk.start + int(flag.rows[0]))}".lstrip()

        return FlagSummary({(flag.reason, flag.predicted): (len(flag.rows), format_first_row(flag)) for flag in flags})

    def __add__(self, later: FlagSummary) -> FlagSummary:
        counts = dict(self.counts)
        for key, (row_count, first_row) in later.counts.items():
            counts[key] = (counts[key][0] + row_count, counts[key][1]) if key in counts else (row_count, first_row)
        return FlagSummary(counts)

    def format_messages(self, predictor: Predictor | None = None) -> list[str]:
        messages = []
        for predicted, prefix in ((False, "Some rows have no prediction"), (True, "Some predictions extrapolate")):
            reasons = [
                f"{reason} in {format_count(row_count, 'row')} ({'first ' * (row_count > 1)}{first_row})"
                for (reason, has_prediction), (row_count, first_row) in self.counts.items()
                if has_prediction == predicted
            ]
            if reasons:
                suffix = (
                    f"; and {len(reasons) - _MAX_LISTED_REASONS} more reasons"
                    if len(reasons) > _MAX_LISTED_REASONS
                    else ""
                )
                messages.append(f"{prefix}: {'; '.join(reasons[:_MAX_LISTED_REASONS])}{suffix}.")
        if predictor and predictor.assumes_unit_weights:
            name = predictor.result.estimate.design.options.weights
            messages.append(
                f"The new rows have no column {name!r}, so their prediction intervals assume a weight of 1."
            )
        return messages


def check_input_types(design: Design, columns: Mapping[str, ColumnType], source: Source) -> None:
    for name, training_type in columns.items():
        resolved_name = source.resolve_name(name)
        kind = source.get_column_type(resolved_name).kind if source.typed else None
        is_version_1_duration = kind == "duration" and training_type.has_numeric_level_names
        if kind in ("date", "duration") and kind != training_type.kind and not is_version_1_duration:
            raise BetahatError(f"Column {name!r} holds {kind}s, but in the training rows it did not.", column=name)
        if kind == "date" or training_type.time_zone:
            check_time_zones(design, {name: source.get_column_type(resolved_name)})


def predict_rows(predictor: Predictor, scan: Scan) -> tuple[Array, list[str]]:
    """Return the predictor's values for all rows, and the warning messages."""
    predictor = predictor.bind_source(scan.source)
    check_input_types(predictor.result.estimate.design, predictor.columns, scan.source)
    floats_per_row = predictor.result.estimate.design.structure.dense_count + 4
    output = RowOutput(scan.source, (3 if predictor.interval else 1,))
    # Predictions are paired with their rows by position, so a query must have a reproducible order.
    names = () if scan.source.has_stable_order or scan.source.single_pass else tuple(predictor.columns)
    total = scan.map_reduce(
        predictor.columns, floats_per_row, partial(_predict_chunk, predictor, output, names), add_tuples
    )
    chunks, flag_summary, order = total or ([], FlagSummary(), None)
    if (
        names
        and order
        and not order.matches(scan.map_reduce(predictor.columns, 1, partial(_read_order, names)) or order)
    ):
        raise BetahatError(UNSTABLE_ORDER)
    return output.concatenate_chunks(chunks), flag_summary.format_messages(predictor)


def _predict_chunk(
    predictor: Predictor, output: RowOutput, order_columns: tuple[str, ...], chunk: Chunk
) -> tuple[list[Array], FlagSummary, RowOrder]:
    values, flags = predictor(chunk)
    return output.write_chunk(chunk, values), FlagSummary.from_flags(chunk, flags), _read_order(order_columns, chunk)


def _read_order(names: tuple[str, ...], chunk: Chunk) -> RowOrder:
    return RowOrder.from_inputs(
        Inputs(chunk, {name: chunk.read_column(name) for name in names}, chunk.row_count), names
    )
