"""The pairs bootstrap, which resamples clusters or rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from betahat.errors import BetahatError, Option
from betahat.inference.bootstrap.sampling import check_draws
from betahat.inference.covariances.cluster_grams import MAX_ELEMENTS, ClusterGrams, GramRequest
from betahat.inference.covariances.clustered import Cluster
from betahat.inference.covariances.refits import solve_refits
from betahat.inference.result import FitResult
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical

# Beyond this many rows, they are assigned to random groups, and those are resampled.
_MAX_ROW_GROUPS = 4096
_BATCH_ELEMENTS = 1 << 20


def draw_coefficients(result: FitResult, open_training: Callable[[], TrainingRows], count: int, seed: int) -> Array:
    """Return the coefficients of `count` resamples of the clusters, or else of the rows, with NaN where aliased."""
    check_draws(count, seed)
    estimate, kind, generator = result.estimate, result.covariance.kind, np.random.default_rng(seed)
    feature = "bootstrap_coefficients()"
    if isinstance(kind, Cluster):
        request = kind.build_request(feature)
    elif isinstance(kind, str):
        column_count = estimate.equations.fixed_effects.rank + estimate.refit_basis.weights.shape[1] + 1
        group_count = int(np.clip(MAX_ELEMENTS // column_count**2, 200, _MAX_ROW_GROUPS))
        keeps_rows = estimate.n <= group_count or estimate.design.options.freq is not None
        request = GramRequest(feature, partial(_group_rows, None if keeps_rows else group_count, seed))
    else:
        raise BetahatError(
            t"{feature} resamples independent rows or clusters, but the fit has {Option('vcov', str(kind))}.",
            "For a panel, call with_vcov(bh.Cluster('firm')) first.",
        )
    sums = ClusterGrams.from_rows(open_training(), request)
    # A row that occurs several times is as many units, unless the units are clusters.
    units = np.ones(len(sums.grams)) if sums.row_counts is None or isinstance(kind, Cluster) else sums.row_counts
    root = sums.pad_combinations(estimate.root[estimate.reported_slice])
    draws, batch_size = np.empty((count, len(root))), _BATCH_ELEMENTS // max(len(units), sums.grams[0].size) + 1
    for start in range(0, count, batch_size):
        repeats = generator.multinomial(int(units.sum()), units / units.sum(), min(batch_size, count - start))
        changes, null_vectors = solve_refits(np.tensordot(repeats / units, sums.grams, 1), sums.loadings)
        is_aliased = np.linalg.norm(root @ null_vectors, axis=2) > 1e-7 * np.linalg.norm(root, axis=1)
        draws[start : start + batch_size] = np.where(is_aliased, np.nan, result.coef + changes @ root.T)
    return draws


def _group_rows(group_count: int | None, seed: int, rows: FittedRows) -> Categorical:
    """A row's group depends only on `seed` and its index, and so not on the chunks."""
    indices = rows.inputs.get_row_indices()
    if group_count is None:
        return Categorical(np.arange(len(indices)), indices)
    first = int(indices[0])
    bits = np.random.PCG64([seed, 1]).advance(first).random_raw(indices[-1] - first + 1)[indices - first]
    return Categorical((bits % group_count).astype(np.int64), np.arange(group_count))
