"""What `Fit` and `Guess` have in common."""

from dataclasses import dataclass
from operator import attrgetter

from betahat.inference.result import FitResult
from betahat.model.data import DataReference
from betahat.model.named import NamedVector
from betahat.model.types import FloatArray, TableLike
lazy from betahat.inference.training import TrainingRows


@dataclass(frozen=True, eq=False, repr=False)
class LinearModel:
    """Coefficients for a formula, and a reference to the training rows."""

    _result: FitResult
    _data: DataReference

    @property
    def formula(self) -> str:
        """The formula as text."""
        return self._result.formula

    @property
    def coef(self) -> NamedVector:
        """The coefficients by name. A fit's are NaN where aliased."""
        return NamedVector(self._result.estimate.names, self._result.coef)

    @property
    def n(self) -> int:
        """The number of rows used, each counted `freq` times."""
        return self._result.estimate.n

    @property
    def rss(self) -> float:
        """The (weighted) residual sum of squares."""
        return self._result.estimate.rss

    @property
    def loss(self) -> float:
        """RSS / n."""
        return self.rss / self.n

    def fitted(self, data: TableLike = None) -> FloatArray:
        """Compute the fitted value of each training row.

        Parameters
        ----------
        data : TableLike, optional
            The training rows, if the model no longer has them.

        Returns
        -------
        ndarray
            One value for each input row, NaN where the row was dropped.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> fit.fitted()[:3].round(2)
        array([1.53, 1.53, 1.53])
        """
        return self._open_training(data).map_rows(attrgetter("fitted"))

    def residuals(self, data: TableLike = None) -> FloatArray:
        """Compute the observed minus the fitted value of each training row.

        Parameters
        ----------
        data : TableLike, optional
            The training rows, if the model no longer has them.

        Returns
        -------
        ndarray
            One value for each input row, NaN where the row was dropped.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> fit.residuals()[:3].round(2)
        array([-0.13, -0.13, -0.23])
        """
        return self._open_training(data).map_rows(attrgetter("residuals"))

    def _open_training(self, data: TableLike = None) -> TrainingRows:
        return self._data.open_training_rows(self._result.estimate, data)
