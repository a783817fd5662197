"""Operations on fits, and a mark for tests that expect many warnings."""

import pickle

import pytest

ignore_warnings = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def detach_rows(fit):
    """Return a copy of `fit` without a reference to its training rows."""
    return pickle.loads(pickle.dumps(fit))
