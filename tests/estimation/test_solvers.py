"""The Solver interface: a new solver needs only a registry entry, and reports what it cannot support."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.estimation import solvers
from betahat.estimation.estimate import Search, Solver
from betahat.estimation.solvers.ols import LeastSquaresSolver
from betahat.sklearn import Ridge


@pytest.fixture
def table():
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    return {"x": x, "y": 1 + 2 * x + noise}


@dataclass(frozen=True)
class RssSolver(Solver):
    """Least squares, with the RSS from a pass over the rows as its hyperparameter."""

    row_rss: float = 0.0
    name = "rss"
    limitation = "This solver only measures the RSS"

    @classmethod
    def from_options(cls, options):
        return cls()

    def solve(self, equations, target=0):
        return replace(LeastSquaresSolver().solve(equations, target), solver=self)

    def start_search(self, estimate):
        return RssSearch()

    def describe_estimate(self, estimate, format_number):
        return f"RSS of rows {self.row_rss:.6f}"


class RssSearch(Search):
    def score_rows(self, rows):
        return np.array([rows.residuals @ rows.residuals])

    def apply_scores(self, scores):
        return RssSolver(scores[0])


def test_registered_solver_is_tuned_and_described(table, monkeypatch):
    expected = bh.fit("y ~ x", table)
    expected_rmse = bh.compare(["y ~ x"], table)["rmse"]
    monkeypatch.setattr(solvers, "_SOLVERS", (RssSolver,))
    fit = bh.fit("y ~ x", table)
    assert f"RSS of rows {expected.rss:.6f}" in str(fit)
    assert np.isnan(fit.se["x"])
    assert_allclose(bh.compare(["y ~ x"], table)["rmse"], expected_rmse)
    with pytest.raises(bh.BetahatError, match="only measures the RSS, so there can be no analysis of variance"):
        fit.anova()


def test_unit_penalty_weights_survive_saving(table, tmp_path):
    x, y = table["x"] - table["x"].mean(), table["y"]
    Ridge(alpha=30).fit(table["x"][:, None], y).result_.save(tmp_path / "model.json")
    loaded = bh.load(tmp_path / "model.json")
    assert loaded.ridge == 30
    assert_allclose(list(loaded.coef.values())[1], x @ y / (x @ x + 30), rtol=1e-12)
