import numpy as np
import pytest

from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.group_sums import GroupSums


@pytest.mark.parametrize("shape", [(7,), (1, 5), (5, 1), (4, 6), (3, 4, 5), (2, 3, 1, 4)])
@pytest.mark.parametrize("seed", range(6))
def test_recoding_moves_each_sum_to_its_new_levels(shape, seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.prod(shape))[1:]
    groups = np.sort(groups) if seed % 2 else groups
    new_shape = tuple(count + 2 for count in shape)
    maps = [rng.permutation(count + 3)[:count] - 1 for count in shape]
    table = GroupSums(shape, groups, DoubleDouble(groups[:, None] + 0.5)).recode_levels(maps, new_shape)
    codes = np.array([new[old] for new, old in zip(maps, np.unravel_index(groups, shape), strict=True)])
    is_kept = codes.min(axis=0) >= 0
    assert table.groups.tolist() == np.ravel_multi_index(codes[:, is_kept], new_shape).tolist()
    assert table.sums.hi[:, 0].tolist() == (groups[is_kept] + 0.5).tolist()
