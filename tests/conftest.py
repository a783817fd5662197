import json
import os
from pathlib import Path

import polars as pl
import pytest


@pytest.fixture(scope="session")
def shared():
    """The directory of public data sets and reference answers, which is not part of the project."""
    directory = Path(os.environ.get("BETAHAT_SHARED", Path(__file__).parents[2] / "shared"))
    if not (directory / "data").is_dir():
        reason = f"no reference data in {directory}; set BETAHAT_SHARED to its directory"
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    return directory


@pytest.fixture(scope="module")
def examples(shared):
    return json.loads((shared / "reference/worked_examples.json").read_text())


@pytest.fixture(scope="module")
def iris(shared):
    return pl.read_csv(shared / "data/iris_jittered.csv")
