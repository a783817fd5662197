import numpy as np
import pytest

from betahat.accumulation.row_order import RowOrder
from betahat.encoding.inputs import Inputs


@pytest.mark.parametrize("row_count", [0, 1, 7, 201, 16_384, 40_003])
def test_fingerprint_is_the_fourier_coefficient(row_count):
    values = np.random.default_rng(0).normal(size=2 * row_count)[::2]
    angles = np.arange(row_count, dtype=np.int64) * 1_327_217_885 % (2**31 - 1) * (2 * np.pi / (2**31 - 1))
    coefficient, squares = RowOrder.from_inputs(Inputs(None, {"y": values}, row_count), ["y"]).columns["number:y"]
    assert coefficient == pytest.approx(values @ np.exp(1j * angles), abs=1e-10)
    assert squares == pytest.approx(values @ values, rel=1e-13)
