"""A model with chosen coefficients."""

from dataclasses import dataclass
from functools import partial
from typing import Any, overload

lazy import dask.dataframe as dd
lazy from plotly.graph_objects import Figure

from betahat.inference.chosen import choose_coefficients
from betahat.model.data import DataReference
from betahat.model.methods.base import LinearModel
from betahat.model.types import DaskFrame, FloatArray, SparkFrame, TableLike
from betahat.pipeline import build_result, solve_target
lazy from betahat.prediction.predictor import Predictor
lazy from betahat.prediction.tables import predict_table
lazy from betahat.presentation.plots.kinds import plot_result
lazy from betahat.presentation.text.guess import format_guess
lazy from betahat.serialization.pickling import pack_state, unpack_state


@dataclass(frozen=True, eq=False, repr=False)
class Guess(LinearModel):
    """A model with chosen coefficients, as `Fit.with_coef` returns it.

    Its RSS and gradient come from the fit's sufficient statistics, without a pass over the rows.

    Examples
    --------
    >>> guess = bh.fit("petal_length ~ petal_width", bh.datasets.iris()).with_coef([1, 2])
    >>> round(guess.loss, 3), guess.gradient.round(1)
    (0.385, array([-107.8, -169.1]))
    """

    __module__ = "betahat"  # the stable name, for pickles

    _gradient: FloatArray

    @property
    def gradient(self) -> FloatArray:
        """The gradient of the RSS, -2 X'W(y - Xβ). It is zero at the least-squares coefficients."""
        return self._gradient.copy()

    @overload
    def predict(self, new: DaskFrame) -> dd.Series: ...
    @overload
    def predict[Frame: SparkFrame](self, new: Frame) -> Frame: ...
    @overload
    def predict(self, new: TableLike = None) -> FloatArray: ...
    def predict(self, new: TableLike = None) -> Any:
        """Predict the response with the chosen coefficients.

        Parameters
        ----------
        new : TableLike, optional
            Rows with every predictor. The default is the training rows.

        Returns
        -------
        ndarray
            One value for each row, NaN where it is undefined. A Dask frame gives a lazy Series, and a Spark
            frame a lazy frame with the further column `prediction`.

        Examples
        --------
        >>> guess = bh.fit("petal_length ~ petal_width", bh.datasets.iris()).with_coef([1, 2])
        >>> guess.predict({"petal_width": [1.0, 2.0]}).round(2)
        array([3., 5.])
        """
        if new is None:
            return self.fitted()
        return predict_table(Predictor(self._result), self._data.open_scan(self._result.estimate.design, new))

    def plot(self, kind: str = "fit", data: TableLike = None, **options: Any) -> Figure:
        """Plot the model over its training rows.

        Parameters
        ----------
        kind : {"fit", "residuals", "observed", "loss", "coef", "basis"}
            The kind of plot.
        data, **options
            As in `Fit.plot`.

        Returns
        -------
        plotly.graph_objects.Figure

        Examples
        --------
        >>> guess = bh.fit("petal_length ~ petal_width", bh.datasets.iris()).with_coef([1, 2])
        >>> guess.plot().layout.xaxis.title.text
        'petal_width'
        """
        return plot_result(self._result, partial(self._open_training, data), kind, **options)

    def __repr__(self) -> str:
        return format_guess(self._result, self._gradient)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the sums, but not the rows."""
        estimate = self._result.estimate
        return pack_state({"_target": estimate.target, "_coefficients": self._result.coef}, estimate.equations)

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes, equations = unpack_state(state)
        assert equations is not None
        data, estimate = DataReference(), solve_target(equations, attributes["_target"], equations.design.options)
        result = build_result(estimate, data.open_training_rows)
        result, gradient = choose_coefficients(result, attributes["_coefficients"])
        vars(self).update(_result=result, _data=data, _gradient=gradient)

    def __deepcopy__(self, memo: object) -> Guess:
        return self

    def __copy__(self) -> Guess:
        return self
