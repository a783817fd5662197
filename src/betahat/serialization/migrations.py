"""Upgrade a record of an earlier format version to the current one, without changing the model that it describes."""

from msgspec import Struct

from betahat.serialization.chained_comparisons import parenthesize_chains
from betahat.serialization.schema import CoefficientRecord, Record, validate_record


class _Version1Record(Struct):
    """The keys that the migration reads. The others are validated after it."""

    formula: str
    columns: list[Record]
    options: Record
    coefficients: list[CoefficientRecord] = []


def migrate_record(record: Record) -> Record:
    return _migrate_version_1(record) if record["version"] == 1 else record


def _migrate_version_1(record: Record) -> Record:
    stored = validate_record(record, _Version1Record)
    # Date levels were named by their number of days, and durations were stored as dates.
    columns = [column | {"numeric_level_names": column.get("kind") == "date"} for column in stored.columns]
    # Only 'True' and 'False' equalled a boolean.
    if any(text in stored.formula.lower() for text in ("true", "false")):
        columns = [column | {"case_sensitive": column.get("kind") in ("boolean", "label")} for column in columns]
    # Ridge penalised the standardised contrasts of categoricals. Comparisons and levels read float32 as float64.
    options = stored.options | {"ridge_all_levels": False, "widen_floats": True}
    # Without solver.loo_strength, ridge="auto" means generalised cross-validation, as it did.
    return parenthesize_chains(record) | {"version": 2, "columns": columns, "options": options}
