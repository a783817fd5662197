"""Coefficient tables and tests."""

from collections.abc import Sequence
from functools import partial

lazy from polars import DataFrame

from betahat.model.methods.base import LinearModel
from betahat.model.types import TableLike
lazy from betahat.inference.anova import compute_anova_table
lazy from betahat.inference.bootstrap.pairs import draw_coefficients
lazy from betahat.inference.hypotheses import HypothesisOptions, HypothesisTest
lazy from betahat.inference.hypothesis_methods import test_hypotheses
lazy from betahat.inference.instruments.diagnostics import compute_diagnostics_table


class InferenceMixin(LinearModel):
    def table(self, level: float = 0.95) -> DataFrame:
        """Build the coefficient table.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            The columns term, estimate, se, t, p, lower and upper.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> fit.table()["se"].round(3).to_list()
        [0.073, 0.051]
        """
        return DataFrame({"term": self._result.estimate.names, **self._result.compute_table_columns(level)})

    def absorbed(self) -> DataFrame:
        """List the effect of each absorbed level.

        Returns
        -------
        DataFrame
            The columns term, level and effect.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width | species", bh.datasets.iris())
        >>> fit.absorbed()["effect"].round(2).to_list()
        [1.21, 2.91, 3.49]
        """
        return DataFrame(self._result.estimate.list_fixed_effects())

    def test(
        self,
        hypotheses: str | Sequence[str],
        method: str = "wald",
        *,
        level: float = 0.95,
        draws: int = 9999,
        seed: int = 0,
        data: TableLike = None,
    ) -> HypothesisTest:
        """Test hypotheses jointly, under the fit's covariance.

        Parameters
        ----------
        hypotheses : str or sequence of str
            Equations in the coefficient names, such as "carat = 2 * depth", or a term, for all its coefficients.
            Nonlinear equations, with *, /, **, exp, log and sqrt, are tested by the delta method.
        method : str
            "wald" is the F test. "anderson-rubin" tests all endogenous coefficients, however weak the instruments.
            "wild" takes the p-value and the interval from a restricted wild cluster bootstrap.
        level : float
            The confidence level of `lower` and `upper`.
        draws, seed : int
            The number of bootstrap draws, and the seed of their generator.
        data : TableLike, optional
            The training rows, if `method` reads them and the model no longer has them.

        Returns
        -------
        HypothesisTest
            Has `f`, `p`, `df` and `df_resid`, and for one equation `estimate`, `se`, `t`, `lower` and `upper`.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> round(fit.test("petal_width = 2.2").p, 2)
        0.56
        """
        options = HypothesisOptions(level, draws, seed, partial(self._open_training, data))
        return test_hypotheses(self._result, hypotheses, method, options)

    def bootstrap_coefficients(self, draws: int = 1000, seed: int = 0, data: TableLike = None) -> DataFrame:
        """Compute the coefficients of resamples of the fit's clusters, or of its rows if it has none.

        Parameters
        ----------
        draws, seed : int
            The number of resamples, and the seed of their generator.
        data : TableLike, optional
            The training rows, if the model no longer has them.

        Returns
        -------
        DataFrame
            A row for each draw and a column for each coefficient, NaN where the resample cannot determine it.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
        >>> round(fit.bootstrap_coefficients()["petal_width"].std(), 2)
        0.05
        """
        values = draw_coefficients(self._result, partial(self._open_training, data), draws, seed)
        return DataFrame(values, schema=self._result.estimate.names, orient="row")

    def diagnose_instruments(self, data: TableLike = None) -> DataFrame:
        """Test the instruments of a two-stage fit, under its covariance.

        Parameters
        ----------
        data : TableLike, optional
            The training rows, if the covariance is robust and the model no longer has them.

        Returns
        -------
        DataFrame
            The columns test, statistic, df1, df2 and p. The rows are a first-stage F for each endogenous column,
            Sargan's or Hansen's chi-squared test if the model is overidentified, and the Wu-Hausman F test.

        Examples
        --------
        >>> fit = bh.fit("sepal_length ~ 1 | petal_length ~ species", bh.datasets.iris())
        >>> fit.diagnose_instruments()["test"].to_list()
        ['First-stage F (petal_length)', 'Sargan', 'Wu-Hausman']
        """
        return DataFrame(compute_diagnostics_table(self._result, partial(self._open_training, data)))

    def anova(self, kind: int = 2) -> DataFrame:
        """Test each term of the formula.

        Parameters
        ----------
        kind : {1, 2, 3}
            The type of the sums of squares.

        Returns
        -------
        DataFrame
            The columns term, df, ss, f and p.

        Examples
        --------
        >>> fit = bh.fit("petal_length ~ petal_width + species", bh.datasets.iris())
        >>> fit.anova()["ss"].round(2).to_list()
        [6.39, 13.01, 20.83]
        """
        return DataFrame(compute_anova_table(self._result, kind))
