"""The keys and types of the saved record, as docs/saving.md describes them. A new key is a field with a default."""

from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from msgspec import Meta, Struct, field

from betahat.options import FitOptions, MissingPolicy
from betahat.serialization.arrays import decode_array
from betahat.sources.source import ColumnKind

type Record = dict[str, Any]
type NonNegativeInt = Annotated[int, Meta(ge=0)]
type PositiveInt = Annotated[int, Meta(ge=1)]


class OptionsRecord(Struct):
    """Each field is copied from and to the field of `FitOptions` that has the same name."""

    weights: str | None
    freq: str | None
    required: tuple[str, ...]
    levels: dict[str, list[str]]
    missing: MissingPolicy
    ridge: float | str | None
    ridge_unscaled: bool
    ridge_all_levels: bool
    widen_floats: bool
    positional: bool = field(name="arrays")
    column_names: tuple[str, ...] = field(name="array_columns", default=())
    entity: str | None = None
    time: str | None = None
    subset: str | None = None
    lasso: float | str | None = None
    l1_ratio: float = 1.0
    selected: bool = False
    lasso_unscaled: bool = False

    @classmethod
    def from_options(cls, options: FitOptions) -> Self:
        values = {name: getattr(options, name) for name in cls.__struct_fields__}
        values["levels"] = {name: order.tolist() for name, order in options.levels.items()}
        return cls(**values)

    def to_options(self) -> FitOptions:
        return FitOptions(**msgspec.structs.asdict(self))


class TextLevels(Struct, tag="text"):
    values: list[str]


class BooleanLevels(Struct, tag="boolean"):
    values: list[bool]


class IntegerLevels(Struct, tag="integer"):
    values: list[int]


class RealLevels(Struct, tag="real"):
    values: list[float | Literal["inf", "-inf"]]


type LevelsRecord = TextLevels | BooleanLevels | IntegerLevels | RealLevels


class ColumnRecord(Struct):
    name: str
    kind: ColumnKind
    declared: bool
    order: LevelsRecord | None = None
    float32: bool = False
    numeric_level_names: bool = False
    time_zone: str | None = None
    case_sensitive: bool = False


class TransformRecord(Struct):
    call: str
    values: dict[str, np.ndarray]


class PreprocessingRecord(Struct):
    """The fields of `Preprocessing`."""

    means: dict[str, float]
    categoricals: tuple[str, ...]
    empty_columns: tuple[str, ...]
    missing_counts: dict[str, PositiveInt]
    frequent_levels: dict[str, list[str]]
    pooled_counts: dict[str, PositiveInt]


class RowCountsRecord(Struct):
    used: PositiveInt
    incomplete: NonNegativeInt
    missing_by_column: dict[str, NonNegativeInt]
    weightless: NonNegativeInt
    sum_of_log_weights: float
    excluded: NonNegativeInt = 0


class RowOrderRecord(Struct):
    rows: PositiveInt
    columns: dict[str, tuple[float, float, Annotated[float, Meta(ge=0)]]]


class ProductsRecord(Struct):
    value: np.ndarray
    remainder: np.ndarray


class RoundingRecord(Struct):
    squares: np.ndarray
    offset: np.ndarray
    spread: np.ndarray


class SumsRecord(Struct, kw_only=True):
    columns: list[str] = []  # for human readers only
    least: np.ndarray
    greatest: np.ndarray
    products: ProductsRecord
    rounding: RoundingRecord | None


class CategoricalRecord(Struct):
    name: str
    levels: LevelsRecord


class GroupTableRecord(Struct):
    categoricals: tuple[int, ...]
    cells: np.ndarray
    pairs: np.ndarray
    products: ProductsRecord


class StatisticsRecord(Struct, kw_only=True):
    """The keys that describe the design and its sufficient statistics, which all responses share."""

    formula: str
    columns: list[ColumnRecord]
    dot: tuple[str, ...]
    options: OptionsRecord
    learned: list[TransformRecord]
    preprocessing: PreprocessingRecord | None = None
    rows: RowCountsRecord
    row_order: RowOrderRecord | None = None
    sums: SumsRecord
    categoricals: list[CategoricalRecord]
    tables: list[GroupTableRecord]


class CoefficientRecord(Struct):
    term: str
    estimate: float | None
    se: float | None


class NoteRecord(Struct):
    text: str
    warning: bool


class SolverRecord(Struct):
    """What a solver determined from the rows and cannot recompute from their sums."""

    loo_strength: Annotated[float, Meta(gt=0)] | None = None
    cv_penalty: Annotated[float, Meta(gt=0)] | None = None


class SatterthwaiteRecord(Struct):
    diagonal: np.ndarray
    loadings: np.ndarray
    signs: np.ndarray


class CovarianceRecord(Struct):
    """The `CovarianceKind` that `kind` names reads and writes its options as further keys of the same object."""

    kind: str
    df: PositiveInt | None = None
    matrix: np.ndarray | None = None
    unknown: np.ndarray | None = None
    noise_floor: Annotated[float, Meta(ge=0)] = 0.0
    satterthwaite: SatterthwaiteRecord | None = None
    notes: list[NoteRecord] = []


class ResultRecord(Struct, kw_only=True):
    """The keys that describe the fit of one response. They are in the same object as those of `StatisticsRecord`."""

    response: NonNegativeInt
    coefficients: list[CoefficientRecord]
    solver: SolverRecord = field(default_factory=SolverRecord)
    covariance: CovarianceRecord
    remarks: list[NoteRecord]


def validate_record[T](record: Record, schema: type[T]) -> T:
    """Raise `msgspec.ValidationError`, a ValueError that names the key, unless `record` matches `schema`."""
    return msgspec.convert(record, schema, dec_hook=lambda _, value: decode_array(value))


def convert_to_builtins(value: Any) -> Any:
    """Replace structs with dicts. Unlike `msgspec.to_builtins`, this leaves arrays as they are."""
    if isinstance(value, list) and value and isinstance(value[0], Struct):
        return list(map(convert_to_builtins, value))
    if not isinstance(value, Struct):
        return value
    tag = value.__struct_config__.tag
    members = zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
    return ({"type": tag} if tag else {}) | {key: convert_to_builtins(member) for key, member in members}
