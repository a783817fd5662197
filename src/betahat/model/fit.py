"""The fitted model."""

import os
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any
lazy from pathlib import Path

lazy from plotly.graph_objects import Figure

from betahat.errors import suggest_match
from betahat.estimation.notes import issue_warnings
from betahat.inference.covariance import Vcov
from betahat.model.data import DataReference
from betahat.model.methods.diagnostics import DiagnosticsMixin
from betahat.model.methods.inference import InferenceMixin
from betahat.model.methods.maketables import MaketablesMixin
from betahat.model.methods.marginal import MarginalEffectsMixin
from betahat.model.methods.prediction import PredictionMixin
from betahat.model.types import TableLike
from betahat.pipeline import build_covariance
lazy from betahat.inference.chosen import choose_coefficients
lazy from betahat.model.guess import Guess
lazy from betahat.model.merging import update_result
lazy from betahat.presentation.plots.kinds import plot_result
lazy from betahat.presentation.report import write_report
lazy from betahat.presentation.text.summary import format_html_summary, format_text_summary
lazy from betahat.serialization.arrays import pack_arrays
lazy from betahat.serialization.decoding import decode_result
lazy from betahat.serialization.encoding import encode_result
lazy from betahat.serialization.json_file import validate_path, write_record


class Summary(str):
    __repr__ = str.__str__


@dataclass(frozen=True, eq=False, repr=False)
class Fit(MaketablesMixin, PredictionMixin, InferenceMixin, MarginalEffectsMixin, DiagnosticsMixin):
    """A fitted model, as `fit`, `fit_arrays`, `merge` and `load` return it.

    It is immutable, and refers to its data without copying it. Methods that read the training rows take them
    as `data`, for a fit that no longer has them.

    Examples
    --------
    >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
    >>> round(fit.coef["petal_width"], 3), round(fit.r2, 3), fit.n
    (2.23, 0.927, 150)
    """

    def summary(self) -> Summary:
        """Return the summary that `print(fit)` shows.

        Returns
        -------
        str
            The text, which a console or a notebook shows without quotes.

        Examples
        --------
        >>> bh.fit("petal_length ~ petal_width", bh.datasets.iris()).summary().splitlines()[0]
        'petal_length ~ petal_width'
        """
        return Summary(repr(self))

    def with_vcov(self, vcov: Vcov, data: TableLike = None) -> Fit:
        """Recompute the covariance of the coefficients.

        Parameters
        ----------
        vcov : str, Cluster, HAC or DriscollKraay
            As in `betahat.fit`.
        data : TableLike, optional
            The training rows, if the model no longer has them.

        Returns
        -------
        Fit
            The same coefficients, with the new covariance.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> round(fit.with_vcov("HC3").se["petal_width"], 4)
        0.0551
        """
        open_training = cache(partial(self._open_training, data))  # a stream can be opened only once
        covariance = build_covariance(self._result.estimate, vcov, open_training)
        result = replace(self._result, covariance=covariance)
        issue_warnings([note for note in result.notes if note not in self._result.notes])
        return replace(self, _result=result)

    def with_coef(self, theta: Any) -> Guess:
        """Replace the coefficients with chosen values.

        Parameters
        ----------
        theta : array_like or mapping
            Every coefficient in order, or a mapping from the names of those to replace.

        Returns
        -------
        Guess
            The model with these coefficients.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> fit.with_coef({"petal_width": 2}).rss > fit.rss
        True
        """
        result, gradient = choose_coefficients(self._result, theta)
        return Guess(result, self._data, gradient)

    def update(self, rows: TableLike) -> Fit:
        """Add rows to the fit. The state of its transforms, such as spline knots, does not change.

        Parameters
        ----------
        rows : TableLike
            New rows with the response and every predictor.

        Returns
        -------
        Fit
            The fit of the training rows and the new rows together.

        Examples
        --------
        >>> iris = bh.datasets.iris()
        >>> bh.fit("petal_length ~ petal_width", iris[:100]).update(iris[100:]).n
        150
        """
        return Fit(*update_result(self._result, self._data, rows))

    def plot(self, kind: str = "diagnostics", data: TableLike = None, **options: Any) -> Figure:
        """Plot the fit.

        Parameters
        ----------
        kind : str
            "diagnostics", "fit", "residuals", "observed", "qq", "scale", "leverage", "coef", "basis", "loss" or
            "geometry".
        data : TableLike, optional
            The training rows, if the model no longer has them.
        **options
            Options of the kind, such as `by`, `at` and `level` for "fit".

        Returns
        -------
        plotly.graph_objects.Figure

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> fit.plot("fit").layout.xaxis.title.text
        'petal_width'
        """
        return plot_result(self._result, partial(self._open_training, data), kind, **options)

    def report(self, path: str | os.PathLike[str], data: TableLike = None) -> Path:
        """Write a report as one HTML file that works offline.

        Parameters
        ----------
        path : str or path-like
            The output file.
        data : TableLike, optional
            The training rows, if the model no longer has them.

        Returns
        -------
        Path
            The output file.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> fit.report("report.html").name
        'report.html'
        """
        # A report omits the sections that need unavailable rows, but invalid `data` must raise.
        training = None if data is None else self._open_training(data)
        return write_report(self._result, self._open_training if training is None else lambda: training, path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, without its rows. `betahat.load` reads it.

        Parameters
        ----------
        path : str or path-like
            The output file.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> fit.save("model.json")
        >>> bh.load("model.json").coef == fit.coef
        True
        """
        write_record(self._build_record(), validate_path(path))

    def _build_record(self) -> dict[str, Any]:
        return encode_result(self._result, self._data.find_order(self._result.estimate))

    def __getitem__(self, response: str) -> Fit:
        """Return the fit of `response`, so that `fit(...)[response]` works for one response as it does for several."""
        label = self._result.estimate.response.label
        if response != label:
            raise KeyError(f"This fit has no response {response!r}. {suggest_match(str(response), [label])}")
        return self

    # Otherwise Python would iterate by calling __getitem__ with 0, 1, ...
    __iter__ = None

    def __repr__(self) -> str:
        return format_text_summary(self._result)

    def _repr_html_(self) -> str:
        return format_html_summary(self._result)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (pack_arrays(self._build_record()),)

    def __deepcopy__(self, memo: object) -> Fit:
        return self

    def __copy__(self) -> Fit:
        return self


def restore(record: dict[str, Any], label: str = "This pickle") -> Fit:
    return Fit(decode_result(record, label), DataReference())


# The pickles of every release name this function as betahat.model.saving.restore.
restore.__module__ = "betahat.model.saving"
