"""Least-squares linear regression: accurate, fast, at any size."""

from betahat._version import __version__ as __version__
from betahat.errors import BetahatError, BetahatWarning
from betahat.serialization import released_pickles as _released_pickles
from betahat.sources import forking as _forking  # noqa: F401  (its hooks must precede any fork)
lazy from betahat import datasets
lazy from betahat.inference.covariances import HAC, Cluster, DriscollKraay
lazy from betahat.model.comparing import anova, compare
lazy from betahat.model.explicit import compare_solvers, design
lazy from betahat.model.fit import Fit
lazy from betahat.model.fitting import fit, fit_arrays, merge
lazy from betahat.model.grouped import fit_by
lazy from betahat.model.guess import Guess
lazy from betahat.model.path import LassoPath, fit_path
lazy from betahat.model.plotting import explore, plot_fits
lazy from betahat.model.projecting import Projection, project
lazy from betahat.model.rolling import fit_rolling
lazy from betahat.model.saving import load
lazy from betahat.model.selecting import select_terms
lazy from betahat.model.tabulating import RegressionTable, tabulate_fits
lazy from betahat.sources.files import read

_released_pickles.install_importer()

__all__ = [
    "HAC",
    "BetahatError",
    "BetahatWarning",
    "Cluster",
    "DriscollKraay",
    "Fit",
    "Guess",
    "LassoPath",
    "Projection",
    "RegressionTable",
    "anova",
    "compare",
    "compare_solvers",
    "datasets",
    "design",
    "explore",
    "fit",
    "fit_arrays",
    "fit_by",
    "fit_path",
    "fit_rolling",
    "load",
    "merge",
    "plot_fits",
    "project",
    "read",
    "select_terms",
    "tabulate_fits",
]


def __dir__() -> list[str]:
    return __all__
