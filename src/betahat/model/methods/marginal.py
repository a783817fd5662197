"""Marginal effects, adjusted means and average slopes."""

from collections.abc import Mapping, Sequence
from functools import partial

lazy from polars import DataFrame

from betahat.model.methods.base import LinearModel
from betahat.model.types import TableLike
lazy from betahat.inference.marginal.effects import compute_effects
lazy from betahat.inference.marginal.means import estimate_contrasts, estimate_means
lazy from betahat.inference.marginal.slopes import estimate_slopes


class MarginalEffectsMixin(LinearModel):
    def effects(self, level: float = 0.95, data: TableLike = None) -> DataFrame:
        """Estimate each predictor's effect on the response, averaged over the training rows.

        Parameters
        ----------
        level : float
            The confidence level.
        data : TableLike, optional
            The training rows, if the model no longer has them.

        Returns
        -------
        DataFrame
            Each effect with its limits, in the response's units and as a sentence.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> fit.effects().columns
        ['term', 'effect', 'lower', 'upper', 'unit', 'text']
        """
        training = self._open_training(data) if data is not None or self._data.is_available() else None
        return DataFrame(compute_effects(self._result, level, training))

    def estimate_means(
        self, predictor: str, by: str | Sequence[str] | None = None, level: float = 0.95, data: TableLike = None
    ) -> DataFrame:
        """Estimate the adjusted mean of each level of a categorical.

        The levels of other categoricals are weighted equally, and numeric predictors are set to their means.

        Parameters
        ----------
        predictor : str
            The categorical.
        by : str or sequence of str, optional
            Categoricals within whose levels to estimate.
        level : float
            The confidence level.
        data : TableLike, optional
            The training rows, if the model no longer has them.

        Returns
        -------
        DataFrame
            One row for each level, with its estimate, standard error and limits.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width + species", bh.datasets.iris())
        >>> fit.estimate_means("species")["estimate"].round(2).to_list()
        [2.43, 4.13, 4.71]
        """
        return DataFrame(estimate_means(self._result, partial(self._open_training, data), predictor, by, level))

    def estimate_contrasts(
        self,
        predictor: str,
        by: str | Sequence[str] | None = None,
        adjust: str = "tukey",
        level: float = 0.95,
        data: TableLike = None,
    ) -> DataFrame:
        """Estimate the pairwise differences of adjusted means: each later level minus each earlier one.

        Parameters
        ----------
        predictor, by, level, data
            As in `estimate_means`.
        adjust : {"tukey", "holm", "none"}
            The adjustment for multiple comparisons.

        Returns
        -------
        DataFrame
            One row for each pair of levels, with its estimate, standard error, test and limits.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width + species", bh.datasets.iris())
        >>> fit.estimate_contrasts("species")["estimate"].round(2).to_list()
        [1.7, 2.28, 0.58]
        """
        return DataFrame(
            estimate_contrasts(self._result, partial(self._open_training, data), predictor, by, adjust, level)
        )

    def estimate_slopes(
        self,
        predictor: str,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, object] | None = None,
        level: float = 0.95,
        data: TableLike = None,
    ) -> DataFrame:
        """Estimate the slope of a numeric predictor, averaged over the training rows.

        Parameters
        ----------
        predictor : str
            The numeric column.
        by : str or sequence of str, optional
            Columns within whose groups to average.
        at : mapping, optional
            Values to which columns are set in every row.
        level : float
            The confidence level.
        data : TableLike, optional
            The training rows, if the model no longer has them.

        Returns
        -------
        DataFrame
            One row for each group and setting, with its estimate, standard error, test and limits.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width * species", bh.datasets.iris())
        >>> fit.estimate_slopes("petal_width", by="species")["estimate"].round(2).to_list()
        [0.55, 1.87, 0.65]
        """
        return DataFrame(estimate_slopes(self._result, partial(self._open_training, data), predictor, by, at, level))
