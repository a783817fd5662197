"""Checks of a model and of its training rows."""

lazy from polars import DataFrame

from betahat.model.methods.base import LinearModel
from betahat.model.types import TableLike
lazy from betahat.diagnostics.checks import run_checks
lazy from betahat.diagnostics.influence import compute_influence_table, compute_loo_rmse
lazy from betahat.diagnostics.unusual import find_unusual_rows
lazy from betahat.inference.collinearity import compute_vif_table


class DiagnosticsMixin(LinearModel):
    def check(self, data: TableLike = None) -> DataFrame:
        """Test the model's assumptions.

        Parameters
        ----------
        data : TableLike, optional
            The training rows, if the model no longer has them.

        Returns
        -------
        DataFrame
            One row for each check, with the size of the violation and a remedy.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> fit.check().columns
        ['check', 'found', 'size', 'finding', 'advice']
        """
        return DataFrame(run_checks(self._result, self._open_training(data)))

    def influence(self, data: TableLike = None, dfbetas: bool = False) -> DataFrame:
        """Compute the influence measures of each training row.

        Parameters
        ----------
        data : TableLike, optional
            The training rows, if the model no longer has them.
        dfbetas : bool
            Whether to add each row's standardized effect on each coefficient.

        Returns
        -------
        DataFrame
            The columns leverage, standardized, studentized, cooks_d and dffits, for each input row.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> round(fit.influence()["leverage"].sum(), 6)
        2.0
        """
        return DataFrame(compute_influence_table(self._open_training(data), dfbetas))

    def unusual(self, k: int = 10, data: TableLike = None) -> DataFrame:
        """Find the most unusual training rows.

        Parameters
        ----------
        k : int
            The number of rows to return.
        data : TableLike, optional
            The training rows, if the model no longer has them.

        Returns
        -------
        DataFrame
            The rows, with the reason for each.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> fit.unusual(3)["row"].to_list()
        [114, 134, 141]
        """
        return DataFrame(find_unusual_rows(self._open_training(data), k))

    def vif(self) -> DataFrame:
        """Compute each term's variance inflation factor, generalized for terms of several columns.

        Returns
        -------
        DataFrame
            One row for each term.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width + sepal_length", bh.datasets.iris())
        >>> fit.vif()["vif"].round(2).to_list()
        [3.02, 3.02]
        """
        return DataFrame(compute_vif_table(self._result))

    def loo_rmse(self, data: TableLike = None) -> float:
        """Compute the exact leave-one-out root mean square error.

        Parameters
        ----------
        data : TableLike, optional
            The training rows, if the model no longer has them.

        Returns
        -------
        float
            The error, on the scale of the formula's left side.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> round(fit.loo_rmse(), 3)
        0.482
        """
        self._result.estimate.solver.check_cross_validation()
        return compute_loo_rmse(self._open_training(data))
