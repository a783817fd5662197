"""update and merge: fits whose sufficient statistics are the sum of those of other fits."""

from collections.abc import Sequence
from typing import Any

from betahat.accumulation.merging.partial_fit import PartialFit
from betahat.errors import BetahatError
from betahat.estimation.notes import Note, issue_warnings
from betahat.inference.result import FitResult
from betahat.model.data import DataReference
from betahat.pipeline import accumulate_merge, accumulate_update, solve_merged


def update_result(result: FitResult, reference: DataReference, rows: Any) -> tuple[FitResult, DataReference]:
    scan = reference.open_scan(result.estimate.design, rows)
    if result.covariance.kind != "classical" and (scan.source.single_pass or not reference.is_available()):
        raise _build_stale_covariance_error(result, "update")
    merged, notes = accumulate_update(result, scan)
    # A fingerprint covers the columns that have been read, so it is taken after the pass.
    data = DataReference.from_references([reference, DataReference.from_scan(scan)])
    return _solve_and_warn(merged, notes, data, [result]), data


def merge_results(results: Sequence[FitResult], references: Sequence[DataReference]) -> tuple[FitResult, DataReference]:
    merged, notes = accumulate_merge(results)
    data = DataReference.from_references(references)
    if results[0].covariance.kind != "classical" and not data.is_available():
        raise _build_stale_covariance_error(results[0], "merge")
    return _solve_and_warn(merged, notes, data, results), data


def _build_stale_covariance_error(result: FitResult, verb: str) -> BetahatError:
    return BetahatError(
        f"Robust errors ({result.covariance.kind}) must be recomputed from all the rows, but some are unavailable, "
        f"have changed or can be read only once. Call with_vcov('classical') before you {verb}, and then "
        "with_vcov(vcov, data=all_the_rows)."
    )


def _solve_and_warn(
    merged: PartialFit, notes: list[Note], data: DataReference, inputs: Sequence[FitResult]
) -> FitResult:
    """A note that one of the `inputs` already has gives no second warning."""
    result = solve_merged(merged, notes, inputs[0].estimate.target, data.get_available_scan, data.open_training_rows)
    earlier_notes = {note for earlier in inputs for note in earlier.notes}
    issue_warnings([note for note in result.notes if note not in earlier_notes])
    return result
