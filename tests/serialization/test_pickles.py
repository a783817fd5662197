"""Pickles hold the versioned record, compactly, and name no internal class."""

import copy
import io
import pickle

import numpy as np
import pytest
from models.record_version_1_objects import build_objects, describe_objects
from numpy.testing import assert_array_equal

import betahat as bh
from betahat.sklearn import LinearRegression, Ridge

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


class RecordingUnpickler(pickle.Unpickler):
    def __init__(self, content):
        super().__init__(io.BytesIO(content))
        self.names = set()

    def find_class(self, module, name):
        self.names.add(f"{module}.{name}")
        return super().find_class(module, name)


def copy_by_pickle(value):
    return pickle.loads(pickle.dumps(value))


def test_pickles_name_only_public_classes_and_keep_the_results():
    objects = build_objects(bh)
    unpickler = RecordingUnpickler(pickle.dumps(objects))
    assert describe_objects(unpickler.load()) == describe_objects(objects)
    assert {name for name in unpickler.names if name.startswith("betahat")} == {
        "betahat.Cluster",
        "betahat.Guess",
        "betahat.HAC",
        "betahat.model.saving.restore",
        *(f"betahat.sklearn.{name}" for name in ("Basis", "FormulaRegressor", "LinearRegression", "Ridge")),
    }


def test_the_sums_are_stored_once_as_a_triangle():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1000, 200)), rng.normal(size=(1000, 5))
    estimator = LinearRegression().fit(X, y)
    # Each entry is two float64 values.
    triangle_bytes = 16 * 206 * 207 // 2
    assert len(pickle.dumps(estimator)) < 1.2 * triangle_bytes
    assert len(pickle.dumps(estimator.result_)) < 1.6 * triangle_bytes
    for restored in (copy_by_pickle(estimator).result_, copy_by_pickle(estimator.result_)):
        assert_array_equal(restored["y3"].covariance, estimator.result_["y3"].covariance)


def test_each_target_keeps_its_penalty():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(60, 3)), rng.normal(size=(60, 3))
    estimator = Ridge(alpha=[5.0, 0.0, 40.0]).fit(X, y).set_params(alpha=1.0)
    restored = copy_by_pickle(estimator)
    assert [fit.ridge for fit in restored.result_.values()] == [5.0, None, 40.0]
    assert_array_equal(restored.partial_fit(X, y).coef_, estimator.partial_fit(X, y).coef_)


def test_a_guess_for_a_ridge_fit_keeps_its_columns_and_a_copy_its_rows():
    table = {"x": np.arange(9.0), "g": list("abcabcabc"), "y": np.arange(9.0) ** 2}
    fit = bh.fit("y ~ x + g", table, ridge=2)
    guess = fit.with_coef(np.arange(len(fit.coef)))
    assert_array_equal(copy_by_pickle(guess).predict(table), guess.predict(table))
    assert_array_equal(copy.deepcopy(guess).residuals(), guess.residuals())


def test_a_damaged_record_is_reported_by_key():
    restore, (record,) = bh.fit("y ~ x", {"x": [1, 2, 4], "y": [1, 3, 2]}).__reduce__()
    with pytest.raises(bh.BetahatError, match=r"pickle is damaged.*rows\.used"):
        restore(record | {"rows": record["rows"] | {"used": "3"}})
    record["sums"]["products"]["value"] = {"upper": np.ones(4)}
    with pytest.raises(bh.BetahatError, match=r"sums\.products\.value"):
        restore(record)
