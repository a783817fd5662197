"""Predictions for new rows."""

from collections.abc import Sequence
from typing import Any, overload

lazy import dask.dataframe as dd
lazy from polars import DataFrame

from betahat.errors import check_choice
from betahat.model.methods.base import LinearModel
from betahat.model.types import DaskFrame, FloatArray, SparkFrame, TableLike
lazy from betahat.prediction.metrics import Metrics, compute_test_metrics
lazy from betahat.prediction.predictor import Predictor
lazy from betahat.prediction.tables import predict_table
lazy from betahat.serialization.sql.prediction import export_query


class PredictionMixin(LinearModel):
    @overload
    def predict(self, new: DaskFrame, original_scale: bool | str = False) -> dd.Series: ...
    @overload
    def predict[Frame: SparkFrame](self, new: Frame, original_scale: bool | str = False) -> Frame: ...
    @overload
    def predict(self, new: TableLike, original_scale: bool | str = False) -> FloatArray: ...
    def predict(self, new: TableLike, original_scale: bool | str = False) -> Any:
        """Predict the response of new rows.

        Parameters
        ----------
        new : TableLike
            Rows with every predictor.
        original_scale : bool or {"median", "mean"}
            Whether to invert a log or square root of the response. True means "median".

        Returns
        -------
        ndarray
            One value for each row, NaN where it is undefined. A Dask frame gives a lazy Series, and a Spark
            frame a lazy frame with the further column `prediction`.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> fit.predict({"petal_width": [1.0, 2.0]}).round(2)
        array([3.31, 5.54])
        """
        predictor = Predictor(self._result, None, 0.95, original_scale)
        return predict_table(predictor, self._data.open_scan(self._result.estimate.design, new))

    def compute_metrics(self, data: TableLike, level: float = 0.95, original_scale: bool | str = True) -> Metrics:
        """Compute prediction errors on held-out rows.

        Parameters
        ----------
        data : TableLike
            Rows with the response and every predictor. The fit's weights and counts apply if it has their columns.
        level : float
            The level of the prediction intervals whose coverage is measured.
        original_scale : bool or {"median", "mean"}
            How a log or square root of the response is inverted, as in `predict`. False keeps the left side's scale.

        Returns
        -------
        dict
            rmse, mae, r2 (about the mean of `data`), coverage (NaN for a fit without intervals), n (the rows scored)
            and n_unscored (the rows without a prediction, a response or a positive weight).

        Examples
        --------
        >>> iris = bh.datasets.iris()
        >>> metrics = bh.fit("petal_length ~ petal_width", iris[::2]).compute_metrics(iris[1::2])
        >>> round(metrics["rmse"], 1), metrics["n"]
        (0.5, 75)
        """
        scan = self._data.open_scan(self._result.estimate.design, data, responses=True)
        return compute_test_metrics(self._result, scan, level, original_scale)

    @overload
    def interval(
        self, new: DaskFrame, kind: str = "prediction", level: float = 0.95, original_scale: bool | str = False
    ) -> dd.DataFrame: ...
    @overload
    def interval[Frame: SparkFrame](
        self, new: Frame, kind: str = "prediction", level: float = 0.95, original_scale: bool | str = False
    ) -> Frame: ...
    @overload
    def interval(
        self, new: TableLike, kind: str = "prediction", level: float = 0.95, original_scale: bool | str = False
    ) -> DataFrame: ...
    def interval(
        self, new: TableLike, kind: str = "prediction", level: float = 0.95, original_scale: bool | str = False
    ) -> Any:
        """Predict new rows, with lower and upper limits.

        Parameters
        ----------
        new : TableLike
            Rows with every predictor.
        kind : {"prediction", "confidence"}
            Limits for a new observation, or for the mean.
        level : float
            The confidence level.
        original_scale : bool or {"median", "mean"}
            As in `predict`.

        Returns
        -------
        DataFrame
            The columns fit, lower and upper. A Dask frame gives a lazy Dask frame, and a Spark frame a lazy frame with
            the further columns `prediction`, `lower` and `upper`.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> fit.interval({"petal_width": [1.0]}).to_numpy().round(2)
        array([[3.31, 2.37, 4.26]])
        """
        predictor = Predictor(self._result, kind or "", level, original_scale)
        return predict_table(predictor, self._data.open_scan(self._result.estimate.design, new))

    def to_sql(
        self,
        table: str | Sequence[str],
        dialect: str = "duckdb",
        interval: str | None = None,
        level: float = 0.95,
        original_scale: bool | str = False,
    ) -> str:
        """Return a SQL query that predicts the rows of a table.

        Parameters
        ----------
        table : str or sequence of str
            A table or view, such as "houses" or "sales.houses". A list gives the parts of a name that contains a dot.
        dialect : {"duckdb", "postgres", "sqlite", "spark", "bigquery", "snowflake"}
            The database that will run the query.
        interval : {"prediction", "confidence"}, optional
            Add the columns lower and upper. For "prediction", the table needs a weighted fit's column of weights.
        level : float
            The confidence level.
        original_scale : bool or {"median", "mean"}
            As in `predict`.

        Returns
        -------
        str
            A query for the table's columns, followed by `prediction`, which is NULL where `predict` gives NaN.

        Examples
        --------
        >>> import duckdb
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> database = duckdb.connect().execute("CREATE TABLE flowers AS SELECT 1 AS petal_width")
        >>> database.sql(fit.to_sql("flowers")).pl()["prediction"].round(2).to_list()
        [3.31]
        """
        check_choice("interval", interval, [None, "prediction", "confidence"])
        return export_query(Predictor(self._result, interval, level, original_scale), table, dialect)
