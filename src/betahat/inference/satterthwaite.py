"""The degrees of freedom of a CR2 covariance, which differ between combinations (Pustejovsky and Tipton, 2018)."""

from dataclasses import dataclass

import numpy as np

from betahat.linalg.types import Array

_BATCH_ELEMENTS = 1 << 20


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """The covariance P[g, h] of the scores of clusters g and h, if the errors are independent with variance 1."""

    diagonal: Array  # (clusters, rank, rank): P[g, g]
    loadings: Array  # (clusters, factors, rank): otherwise P[g, h] = loadings[g]' diag(signs) loadings[h]
    signs: Array

    def compute_df(self, combinations: Array) -> Array:
        """Return (Σ p[g, g])² / Σ p[g, h]² for each row c, where p = c P c'."""
        batch_count = len(combinations) * self.loadings[..., :1].size // _BATCH_ELEMENTS + 1
        return np.concatenate([*map(self._compute_batch_df, np.array_split(combinations, batch_count))])

    def _compute_batch_df(self, combinations: Array) -> Array:
        variances = ((combinations @ self.diagonal) * combinations).sum(axis=2).T
        loadings = np.tensordot(combinations, self.loadings, (1, 2))
        if loadings.shape[1] < loadings.shape[2]:
            squares = (((loadings * self.signs) @ loadings.mT) ** 2).sum(axis=(1, 2))
        else:
            squares = (loadings.mT @ loadings) ** 2 @ self.signs @ self.signs
        squares += (variances**2 - (loadings**2 @ self.signs) ** 2).sum(axis=1)
        return variances.sum(axis=1) ** 2 / np.where(squares > 0, squares, np.nan)

    def compute_joint_df(self, combinations: Array) -> float:
        """Return the degrees of freedom of the Wishart distribution with the same total variance (the HTZ test)."""
        basis = np.linalg.qr(combinations.T).Q
        variances, directions = np.linalg.eigh(basis.T @ self.diagonal.sum(axis=0) @ basis)
        if not (variances > 0).all():
            return np.nan
        basis = basis @ directions / np.sqrt(variances)
        loadings = self.loadings @ basis
        total = _sum_variances(basis.T @ self.diagonal @ basis) - _sum_variances((loadings.mT * self.signs) @ loadings)
        for factor, sign in enumerate(self.signs):
            products = np.tensordot(loadings, loadings[:, factor], (0, 0))
            total += sign * self.signs @ (products * (products + products.mT)).sum(axis=(1, 2))
        return len(combinations) * (len(combinations) + 1) / total


def _sum_variances(blocks: Array) -> float:
    return float((blocks**2).sum() + (np.linalg.trace(blocks) ** 2).sum())
