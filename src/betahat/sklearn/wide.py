"""Matrices that are far smaller than their own cross-products. scikit-learn's solvers work on their rows instead."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from betahat import limits

# Up to this many columns, the cross-products are cheap for any row count.
_MIN_WIDE_COLUMNS = 200
_MAX_SPARSE_COLUMNS = 2_000


def is_wide(X: Any) -> bool:
    row_count, column_count = X.shape
    return column_count > min(
        max(row_count, _MIN_WIDE_COLUMNS), _MAX_SPARSE_COLUMNS if issparse(X) else limits.MAX_COLUMNS - 1
    )


def fit_wide(estimator: Any, X: Any, y: Any, sample_weight: Any) -> Any:
    """Fit one of scikit-learn's estimators. Its usual tolerance would drop columns for being in small units."""
    tolerance = min(estimator.tol, float(np.finfo(X.dtype).eps) * max(X.shape))
    return estimator.set_params(tol=tolerance, copy_X=True).fit(X, y, sample_weight)
