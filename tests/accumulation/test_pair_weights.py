"""Total weights by pair of levels, in compressed rows."""

import math
import pickle
from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.accumulation import group_tables, statistics
from betahat.linalg.group_sums import GroupSums
from betahat.linalg.pair_weights import PairWeights

SHAPE = 900, 700
LEVEL_MAPS = {
    "unchanged": lambda rng, count: np.arange(count),
    "shifted": lambda rng, count: np.arange(count) + 5,
    "permuted": lambda rng, count: rng.permutation(count),
    "merged and dropped": lambda rng, count: rng.integers(-1, 6, count),
}


def sum_weights(is_compressed, codes, weights):
    if is_compressed:
        return PairWeights.from_codes(codes, SHAPE, weights)
    return GroupSums.from_columns(codes, SHAPE, [np.ones(len(codes[0]))], weights, np.zeros((1, 2), int))


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("row_map", LEVEL_MAPS)
@pytest.mark.parametrize("column_map", LEVEL_MAPS)
@pytest.mark.parametrize("forms", [(True, True), (True, False), (False, True), (False, False)])
def test_recoded_and_merged_pair_weights_are_exact(is_weighted, row_map, column_map, forms):
    rng, shape = np.random.default_rng(0), (905, 705)
    codes, weights = rng.integers(0, 40, (2, 600)) * 17, rng.uniform(0.1, 9, 600) if is_weighted else np.ones(600)
    rows, columns = maps = LEVEL_MAPS[row_map](rng, SHAPE[0]), LEVEL_MAPS[column_map](rng, SHAPE[1])
    first, second = (
        sum_weights(form, codes[:, span], weights[span] if is_weighted else None).recode_levels(maps, shape)
        for form, span in zip(forms, (np.s_[:10], np.s_[10:]), strict=True)
    )
    addends, total = defaultdict(list), pickle.loads(pickle.dumps(first.merge_duplicates() + second.merge_duplicates()))
    for row, column, weight in zip(rows[codes[0]], columns[codes[1]], weights, strict=True):
        if min(row, column) >= 0:
            addends[row * shape[1] + column].append(weight)

    assert sorted(total.groups) == sorted(addends)
    for group, high, low in zip(total.groups, total.sums.hi[:, 0], total.sums.lo[:, 0], strict=True):
        assert abs(math.fsum([*addends[group], -high, -low])) < 1e-30 * high


def test_distinct_pairs_store_no_values():
    workers, years = np.divmod(np.arange(60), 6)
    first, second = (PairWeights.from_codes([workers, years + start], SHAPE, None) for start in (0, 6))
    assert (first + second).matrix.parts == ()
    assert (first + first).sums.hi.tolist() == [[2]] * 60


@pytest.mark.parametrize("formula", ["y ~ x | a + b", "y ~ x + C(b) | a", "y ~ bins(x, 3) | b + a", "y ~ C(c) * C(b)"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_compression_does_not_change_a_fit(monkeypatch, tmp_path, formula, weights):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers([[70], [12], [3]], size=(3, 2000))
    table = pl.DataFrame({"a": a * 10**9, "b": b + 1, "c": c} | {name: rng.random(2000) for name in "yxw"})
    expected = bh.fit(formula, table, weights=weights, vcov="cluster:a")
    monkeypatch.setattr(group_tables, "MAX_DENSE_PAIRS", 30)
    monkeypatch.setattr(statistics, "MAX_DENSE_PAIRS", 30)
    monkeypatch.setattr(statistics, "_SAMPLE_ROWS", 20)
    for data in table, [table[:2], *table[2:].iter_slices(700)]:
        bh.fit(formula, data, weights=weights, vcov="cluster:a").save(tmp_path / "model.json")
        assert_allclose(bh.load(tmp_path / "model.json").table().drop("term"), expected.table().drop("term"), 1e-9)
