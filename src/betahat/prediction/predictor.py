"""Predictions and their intervals, a chunk at a time, with the reason for each row that has none."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from betahat.encoding.inputs import Inputs
from betahat.errors import BetahatError, Option, check_choice
from betahat.estimation.estimability import ESTIMABILITY_TOLERANCE, compute_dependency_weights
from betahat.estimation.estimate import Capability
from betahat.estimation.row_maps import CodedRows, RowMap
from betahat.inference.original_scale import OriginalScale
from betahat.inference.result import FitResult
from betahat.inference.training import RowMaps
from betahat.linalg.distributions import compute_t_critical
from betahat.linalg.types import Array
from betahat.prediction.row_flags import Failure, RowFlag, flag_rows
from betahat.sources.source import Chunk, ColumnType, Source


class PredictedChunk(NamedTuple):
    values: Array  # a row of predictions, then rows of lower and upper limits if there are intervals
    flags: list[RowFlag]  # no row has two that are not `predicted`


@dataclass(frozen=True, eq=False)
class Predictor:
    result: FitResult
    interval: str | None = None
    level: float = 0.95
    original_scale: bool | str = False
    # The column of precision weights of the new rows, which a weighted fit's prediction intervals use.
    weights: str | None = None

    def __post_init__(self) -> None:
        self.scale  # noqa: B018 (it checks the option)
        if self.interval is None:
            return
        check_choice("kind", self.interval, ["prediction", "confidence"])
        estimate = self.result.estimate
        estimate.solver.require_capability(Capability.INTERVALS)
        if estimate.equations.fixed_effects.rank and self.result.covariance.middle is not None:
            raise BetahatError(
                "Absorbed levels have no robust errors.",
                t"For intervals, use a model with {Option('vcov', 'classical')}.",
            )
        self.critical_value  # noqa: B018

    def bind_source(self, source: Source) -> Predictor:
        """Return a predictor that uses these rows' weights, where they have them and intervals need them."""
        name = self.result.estimate.design.options.weights
        return replace(self, weights=name) if self.interval == "prediction" and name in source.names else self

    @property
    def columns(self) -> dict[str, ColumnType]:
        """The columns to read, with the types that they had in training."""
        design = self.result.estimate.design
        return design.predictor_types | ({self.weights: design.types[self.weights]} if self.weights else {})

    @property
    def assumes_unit_weights(self) -> bool:
        return self.interval == "prediction" and self.result.estimate.design.options.weights != self.weights

    @cached_property
    def critical_value(self) -> float:
        return compute_t_critical(self.level, self.result.covariance.df)

    @cached_property
    def scale(self) -> OriginalScale | None:
        return OriginalScale.from_estimate(self.result.estimate, self.original_scale)

    @cached_property
    def _maps(self) -> RowMaps:
        return RowMaps(self.result.estimate)

    @cached_property
    def dependencies(self) -> list[RowMap]:
        estimate = self.result.estimate
        if estimate.has_coefficient.all():
            return []
        return [
            RowMap.from_weights(estimate.equations, column[:, None])
            for column in compute_dependency_weights(estimate, 2).T
        ]

    def __call__(self, chunk: Chunk) -> PredictedChunk:
        estimate = self.result.estimate
        inputs = estimate.design.read_inputs(chunk, responses=False)
        with np.errstate(all="ignore"):
            rows = CodedRows(estimate.layout, estimate.design.encode_inputs(inputs, responses=False))
            values = self._maps.fitted.compute_vector(rows)
            if rows.encoded.offset is not None:
                values += rows.encoded.offset
            failures, caveats = self._list_inestimable(rows)
            flags = flag_rows(estimate.equations, rows, values, failures, caveats)
            table = values[None] if self.interval is None else self._append_limits(inputs, rows, values)
            for _, mask, _ in caveats:
                table[1:, mask] = np.nan
            if self.scale:
                table = self.scale.invert_transform(table, of_a_new_row=self.interval == "prediction")
        return PredictedChunk(table, flags)

    def _list_inestimable(self, rows: CodedRows) -> tuple[list[Failure], list[Failure]]:
        """Return the rows that have no prediction, and those that have a prediction but no interval."""
        estimate = self.result.estimate
        fixed_effects = estimate.equations.fixed_effects
        is_unconnected, is_aliased = fixed_effects.find_inestimable_rows(rows), np.zeros(rows.row_count, dtype=bool)
        for dependency in self.dependencies:
            is_aliased |= np.abs(dependency.compute_vector(rows)) > ESTIMABILITY_TOLERANCE
        unconnected = "it is not estimable, as the training rows do not connect its absorbed levels"
        if not estimate.design.imputes:
            aliased = "it is not estimable, as it needs a coefficient that is aliased"
            return [(unconnected, is_unconnected, None), (aliased, is_aliased, None)], []
        # Columns that are missing together in training are aliased, so imputation itself creates such rows.
        caveats: list[Failure] = [("an aliased coefficient is taken as zero", is_aliased, None)]
        if fixed_effects.terms:
            is_unseen = self._find_unseen_absorbed(rows)
            is_unconnected = is_unconnected & ~is_unseen.any(axis=0)
            has_slopes = any(term.column for term in fixed_effects.terms)
            if self.interval:
                has_no_limits = is_unseen.any(axis=0) & (has_slopes | ~is_unseen.all(axis=0))
                caveats.append(("an unseen absorbed level leaves the interval undefined", has_no_limits, None))
        return [(unconnected, is_unconnected, None)], caveats

    def _find_unseen_absorbed(self, rows: CodedRows) -> Array:
        """Return a mask of the rows for each eliminated factor."""
        return np.array([rows.codes[factor] < 0 for factor in self.result.estimate.equations.fixed_effects.factors])

    def _compute_absorbed_leverage(self, rows: CodedRows) -> Array | float:
        equations = self.result.estimate.equations
        leverage = equations.fixed_effects.compute_leverage(rows)
        if not (equations.design.imputes and equations.fixed_effects.terms):
            return leverage
        # The average of all absorbed levels is the mean of the training rows.
        return np.where(self._find_unseen_absorbed(rows).all(axis=0), equations.norms[0] ** -2, leverage)

    def _append_limits(self, inputs: Inputs, rows: CodedRows, values: Array) -> Array:
        estimate, covariance = self.result.estimate, self.result.covariance
        critical = self.critical_value
        if covariance.satterthwaite is not None:
            df = [covariance.compute_df(whitened) for _, whitened in self._maps.whitened.iter_blocks(rows)]
            critical = compute_t_critical(self.level, np.concatenate(df))
        if covariance.middle is None:
            variance = self._maps.whitened.compute_squared_norms(rows)
            variance *= covariance.scale
        else:
            variance = np.concatenate(
                [covariance.compute_variances(whitened) for _, whitened in self._maps.whitened.iter_blocks(rows)]
            )
            if len(undefined := np.flatnonzero(np.isnan(variance) & ~np.isnan(values))):
                index, chunks = undefined[0], self._maps.whitened.iter_blocks(rows)
                example = next(chunk[[index - span.start]] for span, chunk in chunks if index < span.stop)
                covariance.warn_undefined("The interval of some rows", example)
        variance += estimate.variance * self._compute_absorbed_leverage(rows)
        if self.weights:
            weights = Inputs(
                inputs.chunk, {self.weights: inputs.chunk.read_column(self.weights)}, rows.row_count
            ).get_numbers(self.weights)
            variance += estimate.variance / np.where(weights > 0, weights, np.nan)
        elif self.interval == "prediction":
            variance += estimate.variance
        table = np.array([[0], [-1], [1]]) * critical * np.sqrt(variance, out=variance)
        table[0] = 0
        table += values
        return table
