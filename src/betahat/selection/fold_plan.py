"""The user's fold options, their defaults, and running a computation on the folds that they describe."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from betahat.encoding.design import Design
from betahat.errors import BetahatError, Option, issue_warning, join_options
from betahat.execution.scan import Scan
from betahat.selection.folds import (
    Folds,
    GroupFolds,
    HashedFolds,
    ShuffledFolds,
    TimeFolds,
    UnstableFoldsError,
    UnusableFoldsError,
    check_fold_options,
)


@dataclass(frozen=True)
class FoldPlan:
    count: int = 10
    seed: int = 0
    time: str | None = None
    groups: str | None = None
    shuffle: bool = False
    is_default: bool = False  # `time` or `groups` was inferred from the models
    function_name: str = ""  # the function that takes the fold options, if the caller does not

    def __post_init__(self) -> None:
        check_fold_options(self.count, self.seed)
        columns: dict[str, Any] = {"time": self.time, "groups": self.groups}
        for option, column in columns.items():
            if column is not None and not isinstance(column, str):
                raise BetahatError(t"{Option(option)} must be the name of a column, not {column!r:.60}.")
        if self.shuffle not in (True, False):
            raise BetahatError(t"{Option('shuffle')} must be True or False, not {self.shuffle!r:.60}.")
        options = [Option(option) for option, column in columns.items() if column is not None]
        options += [Option("shuffle", True)] * bool(self.shuffle)
        if len(options) > 1:
            raise BetahatError(t"{join_options(options, ' and ')} define different folds.", "Pass only one of them.")

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the folds depend on. A design must list them in `options.required`."""
        return tuple(column for column in (self.time, self.groups) if column is not None)

    def apply_defaults(self, designs: Iterable[Design], cluster_columns: Sequence[str] = ()) -> FoldPlan:
        """Without an explicit option, use the first date predictor as `time`, or else the first cluster as `groups`."""
        if self.columns or self.shuffle:
            return self
        dates = [name for design in designs for name, type in design.predictor_types.items() if type.kind == "date"]
        if dates:
            return replace(self, time=dates[0], is_default=True)
        return replace(self, groups=cluster_columns[0], is_default=True) if cluster_columns else self

    def run_on_folds[T](self, design: Design, scan: Scan, evaluate: Callable[[Folds], T]) -> T:
        """Return `evaluate(folds)`. `design` determines the rows in use and must read all of the models' columns."""
        if not self.columns:
            try:
                return evaluate(ShuffledFolds(self.count, self.seed))
            except UnstableFoldsError:
                return evaluate(HashedFolds.from_rows(design, scan, self.count, self.seed))
        (column,) = self.columns
        role = f"the date predictor {column!r}" if self.time else f"the cluster column {column!r}"
        recipient = f"To {self.function_name}(), pass" if self.function_name else "Pass"
        try:
            if self.time is not None:
                result = evaluate(TimeFolds.from_rows(design, scan, column, self.count))
            else:
                result = evaluate(GroupFolds.from_rows(design, scan, column, self.count, self.seed))
        except UnusableFoldsError:
            if not self.is_default:
                raise
            issue_warning(
                t"Folds that follow {role} leave no row that every model can predict, so the folds are shuffled. "
                t"The errors do not apply to new values of {column!r}. "
                t"{recipient} {Option('shuffle', True)} to request such folds."
            )
            return FoldPlan(self.count, self.seed).run_on_folds(design, scan, evaluate)
        if self.is_default:
            effect = "each period is predicted from earlier ones" if self.time else "each cluster is in one fold"
            option = "time" if self.time else "groups"
            issue_warning(
                t"The folds follow {role}: {effect}. "
                t"{recipient} {Option(option)} to choose the column, or {Option('shuffle', True)}."
            )
        return result
