"""The registry of robust covariances. Each kind is one module that implements `CovarianceKind`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from betahat.errors import BetahatError, Option
from betahat.estimation.estimate import Capability, Estimate
from betahat.inference.covariance import Covariance, CovarianceKind, Vcov
lazy from betahat.estimation.row_maps import RowMap
lazy from betahat.inference.covariances.autocorrelated import HAC, DriscollKraay
lazy from betahat.inference.covariances.clustered import Cluster
lazy from betahat.inference.covariances.heteroskedastic import Heteroskedastic
lazy from betahat.inference.training import TrainingRows

# A variance below this fraction of the largest one is rounding error.
_ZERO_VARIANCE = 1e-14


def list_kinds() -> tuple[type[CovarianceKind], ...]:
    """Return the registry. A constant would import every kind at start-up."""
    return Heteroskedastic, Cluster, HAC, DriscollKraay


def parse_vcov(vcov: object) -> Vcov:
    """Return the kind that a `vcov` argument names. Text is NAME or NAME:OPTIONS, with NAME in any letter case."""
    if not isinstance(vcov, str):
        if isinstance(vcov, CovarianceKind):
            return vcov
        raise _build_vcov_error(vcov)
    if vcov.casefold() == "classical":
        return "classical"
    name, _, options = vcov.partition(":")
    kind, name = _find_kind(name)
    try:
        return kind.from_text(name, options)
    except ValueError as error:
        raise _build_vcov_error(vcov) from error


def read_vcov_record(record: Mapping[str, Any]) -> Vcov:
    if record["kind"] == "classical":
        return "classical"
    kind, name = _find_kind(record["kind"])
    return kind.from_record(name, record)


def write_vcov_record(vcov: Vcov) -> dict[str, Any]:
    kind = parse_vcov(vcov)
    return kind.to_record() if isinstance(kind, CovarianceKind) else {"kind": kind}


def get_required_columns(vcov: Vcov, panel_columns: tuple[str, ...] = ()) -> tuple[str, ...]:
    if not isinstance(vcov, CovarianceKind):
        return ()
    return vcov.required_columns + (panel_columns if vcov.reads_panel_columns else ())


def compute_covariance(estimate: Estimate, vcov: Vcov, get_training: Callable[[], TrainingRows]) -> Covariance:
    """`get_training` is called only if the covariance needs the rows."""
    kind = parse_vcov(vcov)
    if not isinstance(kind, CovarianceKind):
        return Covariance.from_residual_variance(estimate)
    estimate.solver.require_capability(
        Capability.STANDARD_ERRORS, t"Leave out {Option('vcov')}, or fit by least squares."
    )
    if not estimate.rss:
        return replace(Covariance.from_residual_variance(estimate), kind=kind)
    coordinates = RowMap(estimate.equations, estimate.solver.compute_score_weights(estimate))
    covariance = kind.compute_covariance(get_training(), coordinates)
    assert covariance.middle is not None
    return replace(covariance, noise_floor=_ZERO_VARIANCE * np.abs(covariance.middle).max(initial=estimate.variance))


def _find_kind(text: str) -> tuple[type[CovarianceKind], str]:
    for kind in list_kinds():
        for name in kind.names:
            if name.casefold() == text.strip().casefold():
                return kind, name
    raise _build_vcov_error(text)


def _build_vcov_error(vcov: object) -> BetahatError:
    syntaxes = ", ".join(kind.syntax for kind in list_kinds())
    return BetahatError(f"vcov must be one of classical, {syntaxes}, not {vcov!r}.")
