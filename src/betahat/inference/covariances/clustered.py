"""Clustering. CR1 is as in R's sandwich package, or in fixest if the model absorbs effects."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from betahat.errors import BetahatError, check_choice, format_count
from betahat.estimation.estimate import Estimate
from betahat.estimation.notes import Note
from betahat.estimation.row_maps import RowMap
from betahat.execution.scan import add_tuples
from betahat.inference.covariance import Covariance, CovarianceKind
from betahat.inference.covariances.cluster_scores import ClusterScores, should_whiten_rows, sum_scores
from betahat.inference.covariances.labels import read_clusters, split_interaction
from betahat.inference.covariances.single_cluster import find_directions, has_null_direction, sum_moments
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.types import Array
lazy from betahat.inference.covariances.cluster_grams import ClusterGrams, GramRequest, solve_for_clusters
lazy from betahat.inference.covariances.small_sample import compute_jackknife_scores, compute_unbiased_scores

_FEW_CLUSTERS = 10
_SMALL_VARIANCE = 0.25  # relative to the classical one


@dataclass(frozen=True, init=False)
class Cluster(CovarianceKind):
    """A `vcov` for errors that may be correlated within clusters.

    Parameters
    ----------
    *columns : str
        The column that defines the clusters, or two for two-way clustering. "a^b" stands for the combinations of two.
    kind : {"CR1", "CR2", "CR3"}
        The small-sample correction. CR2 removes the bias from the clusters' leverage, and gives each test
        Satterthwaite's degrees of freedom. CR3 is the jackknife over clusters. Both are one-way.

    Examples
    --------
    >>> diamonds = bh.datasets.diamonds()
    >>> fit = bh.fit("log(price) ~ log(carat)", diamonds, vcov=bh.Cluster("clarity"))
    >>> print(fit.vcov)
    clustered by clarity
    """

    __module__ = "betahat"  # the stable name, for pickles

    columns: tuple[str, ...]
    kind: str = "CR1"  # the default also serves pickles of release 0.1.0

    names = ("cluster", "CR1", "CR2", "CR3")
    syntax = "cluster:COLUMN, cluster:COLUMN,COLUMN, CR2:COLUMN, CR3:COLUMN"
    has_residual_df = False

    def __init__(self, *columns: str | Sequence[str], kind: str = "CR1") -> None:
        check_choice("kind", kind, list(self.names[1:]))
        names = tuple(columns[0]) if len(columns) == 1 and isinstance(columns[0], list | tuple) else columns
        if not all(isinstance(name, str) for name in names) or not 1 <= len(set(names)) == len(names) <= 2:
            raise BetahatError(
                "Cluster takes the names of one or two different columns, as in Cluster('firm', 'year')."
            )
        if len(names) > 1 and kind != "CR1":
            raise BetahatError(f"kind={kind!r} is defined for one cluster column. For two, use kind='CR1'.")
        object.__setattr__(self, "columns", names)
        object.__setattr__(self, "kind", kind)

    def __str__(self) -> str:
        return f"clustered by {' and '.join(self.columns)}" + f" ({self.kind})" * (self.kind != "CR1")

    @property
    def required_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for text in self.columns for name in split_interaction(text)))

    @classmethod
    def from_text(cls, name: str, options: str) -> Self:
        """A column name that contains a comma goes in double quotes."""
        columns = [item.strip() for row in csv.reader(options.splitlines(), skipinitialspace=True) for item in row]
        return cls(columns, kind="CR1" if name == "cluster" else name)

    @classmethod
    def from_record(cls, name: str, record: Mapping[str, Any]) -> Self:
        return cls(record.get("columns", ()), kind="CR1" if name == "cluster" else name)

    def to_record(self) -> dict[str, Any]:
        return {"kind": "cluster" if self.kind == "CR1" else self.kind, "columns": list(self.columns)}

    def build_request(self, feature: str) -> GramRequest:
        if len(self.columns) > 1:
            raise BetahatError(
                f"{feature} needs one cluster column, but the errors are {self}.",
                "Call with_vcov() with the column that has fewer clusters.",
            )
        return GramRequest(feature, partial(read_clusters, self.columns[0]), self.required_columns)

    def prepare_estimate(self, estimate: Estimate) -> Estimate:
        return estimate if self.kind == "CR1" else solve_for_clusters(estimate, self.required_columns)

    def compute_covariance(self, training: TrainingRows, coordinates: RowMap) -> Covariance:
        if self.kind == "CR1":
            return self._compute_unadjusted(training, coordinates)
        splits_weights = self.kind == "CR2" and training.estimate.design.options.weights is not None
        request = self.build_request(self.kind)._replace(
            refits_first_stage=self.kind == "CR3", splits_weights=splits_weights
        )
        sums = ClusterGrams.from_rows(training, request)
        counts, rank = ([sums.cluster_count], sums.singleton_count), training.estimate.reported_rank
        self._check_counts(*counts)
        scores, unknown, satterthwaite = (
            compute_unbiased_scores(sums, rank, splits_weights)
            if self.kind == "CR2"
            else compute_jackknife_scores(sums, rank)
        )
        return Covariance(
            self,
            sums.cluster_count - 1,
            middle=scores.T @ scores,
            unknown=_orthonormalize_rows([unknown]),
            notes=self._describe_counts(*counts),
            satterthwaite=satterthwaite if rank else None,
        )

    def _compute_unadjusted(self, training: TrainingRows, coordinates: RowMap) -> Covariance:
        estimate, equations, is_stream = (
            training.estimate,
            training.estimate.equations,
            training.scan.source.single_pass,
        )
        run_pass = partial(
            training.map_reduce,
            combine=add_tuples,
            extra_columns=self.required_columns,
            floats_per_row=equations.design.structure.dense_count,
        )
        # The moments are rarely needed, but a stream allows no second pass for them.
        row_map = coordinates if should_whiten_rows(coordinates) else None
        groups, *tables = run_pass(partial(_sum_by_cluster, self.columns, is_stream, row_map))
        tables, moments = (
            (tables[: -3 * len(self.columns)], tables[-3 * len(self.columns) :]) if is_stream else (tables, [])
        )
        sample = equations.fixed_effects.compute_sample_size(groups, estimate.reported_rank, estimate.df_resid)
        cluster_counts, singleton_count = sample.cluster_counts, estimate.n - sample.row_count
        self._check_counts(cluster_counts, singleton_count)
        rank, min_count = coordinates.weights.shape[1], min(cluster_counts)
        middle, directions = np.zeros((rank, rank)), []
        for axes in [(0,)] if len(self.columns) == 1 else [(0,), (1,), (0, 1)]:
            scores = ClusterScores.from_tables(equations, tables, axes)
            cluster_count = min_count if sample.uses_min_clusters else len(scores.dense)
            factor = (-1) ** (len(axes) + 1) * cluster_count / (cluster_count - 1)
            middle += factor * scores.sum_outer_products(coordinates)
            if len(axes) > 1:
                continue
            (axis,) = axes
            clusters = groups.keys[axis - len(self.columns)]
            crosses_clusters = equations.fixed_effects.crosses_clusters(groups, clusters)
            if has_null_direction(estimate, scores, crosses_clusters):
                sums = moments[3 * axis : 3 * axis + 3] or run_pass(partial(_sum_column_moments, self.columns[axis]))
                null_directions = find_directions(estimate, sums, crosses_clusters)
                directions.append(null_directions[:, null_directions.shape[1] - rank :])
        # Iterated effects can hide a single-cluster direction, whose variance is then far too small.
        is_iterated = len(equations.fixed_effects.terms) > 1 and not is_stream
        if is_iterated and (np.linalg.eigvalsh(middle) < _SMALL_VARIANCE * estimate.variance).any():
            exact = solve_for_clusters(estimate, self.required_columns)
            if exact is not estimate:
                coordinates = RowMap(exact.equations, exact.solver.compute_score_weights(exact))
                return self._compute_unadjusted(replace(training, estimate=exact), coordinates)
        middle *= (sample.row_count - 1) / sample.df_resid
        notes = self._describe_counts(cluster_counts, singleton_count)
        return Covariance(self, min_count - 1, middle=middle, unknown=_orthonormalize_rows(directions), notes=notes)

    def _check_counts(self, cluster_counts: Sequence[int], singleton_count: int) -> None:
        for name, cluster_count in zip(self.columns, cluster_counts, strict=True):
            if cluster_count < 2:
                qualifier = " apart from singleton rows" * (singleton_count > 0)
                raise BetahatError(
                    f"Column {name!r} has only one cluster{qualifier}, and clustered errors need several.", column=name
                )

    def _describe_counts(self, cluster_counts: Sequence[int], singleton_count: int) -> tuple[Note, ...]:
        pairs = list(zip(cluster_counts, self.columns, strict=True))
        min_count, min_name = min(pairs)
        description = " and ".join(f"{cluster_count:,} clusters of {name}" for cluster_count, name in pairs)
        text = f"There are {description}, so tests have {format_count(min_count - 1, 'degree')} of freedom."
        if self.kind == "CR2":
            text = f"There are {description}. Each test has its own degrees of freedom, by Satterthwaite's method."
        if singleton_count:
            text += (
                f" These counts exclude {format_count(singleton_count, 'singleton row')} (alone in an absorbed level)."
            )
        if min_count < _FEW_CLUSTERS:
            text += f" With so few levels of {min_name}, the standard errors are rough."
        return (Note(text),)


def _sum_by_cluster(
    names: Sequence[str], with_moments: bool, coordinates: RowMap | None, rows: FittedRows
) -> tuple[Any, ...]:
    clusters = [read_clusters(name, rows) for name in names]
    moments = [moment for labels in clusters for moment in sum_moments(rows, labels)] if with_moments else []
    groups = rows.estimate.equations.fixed_effects.count_groups(rows.coded, rows.counts, clusters)
    return groups, *sum_scores(rows, clusters, coordinates), *moments


def _sum_column_moments(name: str, rows: FittedRows) -> tuple[Any, ...]:
    return tuple(sum_moments(rows, read_clusters(name, rows)))


def _orthonormalize_rows(blocks: Sequence[Array]) -> Array | None:
    """Return an orthonormal basis for the rows of all `blocks`, or None if they are zero but for rounding."""
    if not any(block.size for block in blocks):
        return None
    _, singular_values, basis = np.linalg.svd(np.vstack(blocks), full_matrices=False)
    return basis[singular_values > 1e-7] if singular_values[0] > 1e-7 else None
