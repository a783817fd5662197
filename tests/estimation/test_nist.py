"""NIST's certified linear problems, with default settings."""

import re

import numpy as np
import pytest

import betahat as bh

FORMULAS = {
    "Norris": "y ~ x1",
    "Pontius": "y ~ poly(x1, 2, raw=True)",
    "NoInt1": "y ~ 0 + x1",
    "NoInt2": "y ~ 0 + x1",
    "Filip": "y ~ poly(x1, 10, raw=True)",
    "Longley": "y ~ .",
    **{f"Wampler{number}": "y ~ poly(x1, 5, raw=True)" for number in range(1, 6)},
}


def count_min_correct_digits(values, certified):
    errors = np.abs(np.asarray(values) - certified) / np.where(certified, np.abs(certified), 1)
    return -np.log10(max(errors.max(), 1e-15))


def fit_dataset(shared, name):
    path = shared / f"data/nist/lls/{name}.dat"
    certified = np.array(re.findall(r"^\s*B\d+\s+(\S+)\s+(\S+)", path.read_text(), re.MULTILINE), dtype=float)
    y, *xs = np.loadtxt(path, skiprows=60).T
    return bh.fit(FORMULAS[name], {"y": y} | {f"x{i}": x for i, x in enumerate(xs, 1)}), *certified.T


@pytest.mark.filterwarnings("ignore:The fit is perfect")
@pytest.mark.parametrize("name", FORMULAS)
def test_certified_values(shared, name):
    fit, coefficients, errors = fit_dataset(shared, name)
    assert count_min_correct_digits(fit.coef, coefficients) >= 13
    assert count_min_correct_digits(fit.se, errors) >= 12
    assert fit.digits >= 13


@pytest.mark.filterwarnings("ignore:The fit is perfect")
def test_mean_digits(shared):
    fits = [fit_dataset(shared, name) for name in FORMULAS]
    assert np.mean([count_min_correct_digits(fit.coef, certified) for fit, certified, _ in fits]) >= 14
