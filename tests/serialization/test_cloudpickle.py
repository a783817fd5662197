"""Dask and joblib send users' functions with cloudpickle, which also stores the submodules that they may use."""

import importlib
import pickle

import cloudpickle

import betahat as bh


def test_function_that_uses_betahat_pickles_after_a_released_module_is_imported():
    module = importlib.import_module("betahat.inference.covariance")
    function = pickle.loads(cloudpickle.dumps(lambda: bh.inference.covariance.Covariance))
    assert function() is module.Covariance
