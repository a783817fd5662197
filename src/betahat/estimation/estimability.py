"""Where some columns are aliased, only rows that keep the same dependencies can be predicted."""

import numpy as np

from betahat.estimation.estimate import Estimate
from betahat.linalg.rounding import VALUE_NOISE
from betahat.linalg.types import Array

# A row is estimable if it breaks no dependency among the columns by more than this fraction of their norm.
ESTIMABILITY_TOLERANCE = 1e-10
# How far the noise of one row may exceed that of a typical row.
_NOISE_MARGIN = 100


def compute_dependency_weights(estimate: Estimate, max_count: int) -> Array:
    """Return columns of weights that give about zero on estimable rows. There are at most `max_count`."""
    null_space, equations = estimate.null_space, estimate.equations
    # A dependency among float32 or centred columns holds only to their noise, even in the training rows.
    norms = np.maximum(
        equations.column_norms, _NOISE_MARGIN * VALUE_NOISE / ESTIMABILITY_TOLERANCE * equations.noise_norms
    )
    scales = norms @ np.abs(null_space) / equations.norms[0]
    # A column that was always zero has no scale to compare with, so any value in it counts.
    null_space = null_space / np.where(scales > 0, scales, 1e-100)
    # Random combinations detect a violation of any dependency.
    return (
        null_space
        if len(scales) <= max_count
        else null_space @ np.random.default_rng(0).uniform(0.5, 1.5, (len(scales), max_count))
    )
