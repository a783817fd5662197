"""The public functions that return figures."""

from collections.abc import Iterable
from typing import Any

from plotly.graph_objects import Figure

from betahat.errors import BetahatError, check_choice
from betahat.model.fit import Fit
from betahat.model.fitting import fit
from betahat.model.guess import Guess
from betahat.model.types import TableLike
from betahat.presentation.plots.exploration import BASIS_SLIDERS, is_straight_line, plot_sliders
from betahat.presentation.plots.kinds import plot_side_by_side

_MAX_PANELS = 12


def plot_fits(
    fits: Iterable[Fit | Guess], by: str | None = None, *, data: TableLike = None, level: float | None = 0.95
) -> Figure:
    """Plot models side by side, each over its training rows. Models of one response share their axes.

    Parameters
    ----------
    fits : iterable of Fit or Guess
        At most 12 models.
    by : str, optional
        The predictor on the horizontal axis.
    data : TableLike, optional
        The training rows, if the models no longer have them.
    level : float or None
        The confidence level of the bands. None omits them.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
    >>> bh.plot_fits([fit, fit.with_coef([1, 2])]).layout.xaxis2.title.text
    'petal_width'
    """
    models = list(fits.values() if isinstance(fits, dict) else fits) if isinstance(fits, Iterable) else []
    if not 0 < len(models) <= _MAX_PANELS or not all(isinstance(model, Fit | Guess) for model in models):
        raise BetahatError(f"plot_fits takes a list of 1 to {_MAX_PANELS} fits or guesses.")
    return plot_side_by_side([(model._result, model._open_training(data)) for model in models], by, level)


def explore(
    formula: str, data: TableLike, vary: str = "coef", *, steps: Iterable[int] | None = None, **options: Any
) -> Figure:
    """Plot a model of one predictor with sliders.

    Parameters
    ----------
    formula : str
        One response and one numeric predictor, as in "y ~ x".
    data : TableLike
        The training rows.
    vary : {"coef", "degree", "bins"}
        What the sliders set: the coefficients, the degree of a polynomial in x, or the number of bins of x.
    steps : iterable of int, optional
        The degrees, or the numbers of bins.
    **options
        Options of `fit`, such as `weights`.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> figure = bh.explore("petal_length ~ petal_width", bh.datasets.iris(), "degree", steps=[1, 2, 3])
    >>> len(figure.layout.sliders[0].steps)
    3
    """
    check_choice("vary", vary, ["coef", *BASIS_SLIDERS])
    if options.get("ridge") is not None or options.get("lasso") is not None or (vary == "coef" and steps is not None):
        raise BetahatError("explore takes no penalty, and takes steps= only to vary the degree or the bins.")
    line = fit(formula, data, **options)
    if not isinstance(line, Fit) or not is_straight_line(line._result):
        raise BetahatError(
            f"explore takes one response and one numeric predictor that varies, as in 'y ~ x', not {formula!r}."
        )
    return plot_sliders(line._result, line._open_training(), vary, steps)
