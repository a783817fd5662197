"""Each implementation of FixedEffects agrees with an explicit projection on the absorbed columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.estimation.fixed_effects.sample_size import compute_absorbed_sample_size, count_rows
from betahat.sources.categorical import Categorical

ROW_COUNT, LEVEL_COUNT = 60, 7


@pytest.mark.parametrize("is_absorbed", [False, True])
def test_fixed_effects_match_an_explicit_projection(is_absorbed):
    rng = np.random.default_rng(0)
    x, y, weights = rng.uniform(0.5, 2, (3, ROW_COUNT))
    levels = np.arange(ROW_COUNT) % LEVEL_COUNT
    fit = bh.fit("y ~ x | g" if is_absorbed else "y ~ x", {"x": x, "y": y, "w": weights, "g": levels}, weights="w")
    indicators = np.eye(LEVEL_COUNT)[levels][:, : LEVEL_COUNT * is_absorbed]
    columns = np.column_stack([indicators, np.ones(ROW_COUNT), x]) * np.sqrt(weights)[:, None]
    hat_matrix = columns @ np.linalg.pinv(columns)

    assert fit.df_resid == ROW_COUNT - np.linalg.matrix_rank(columns)
    assert_allclose(fit.influence()["leverage"], hat_matrix.diagonal())
    assert_allclose(fit.fitted(), hat_matrix @ (y * np.sqrt(weights)) / np.sqrt(weights))


def test_sample_size_drops_singletons_repeatedly_and_skips_nested_factors():
    # Row 5 is alone in year 2. Without it, row 4 is alone in firm 2.
    firms, years = (Categorical(np.array(codes), np.arange(3)) for codes in ([0, 0, 1, 1, 2, 2], [0, 1, 0, 1, 0, 2]))
    sample = compute_absorbed_sample_size(
        count_rows([firms, years, firms], 6, None), [0, 0], reported_rank=1, df_resid=9
    )

    assert (sample.row_count, sample.cluster_counts) == (4, [2])
    assert sample.df_resid == 4 - 3  # a slope, the constant and one year; firms are nested in the clusters
