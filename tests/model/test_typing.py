"""The public API as a type checker sees it."""

import subprocess
import sys
from pathlib import Path

import pytest

import betahat as bh

SCRIPT = """
from typing import assert_type, cast

import dask.dataframe as dd
import numpy as np
import polars as pl
from numpy.typing import NDArray

import betahat as bh

iris = assert_type(bh.datasets.iris(), pl.DataFrame)
fit = assert_type(bh.fit("petal_length ~ petal_width", iris, vcov=bh.Cluster("species")), bh.Fit)
assert_type(fit.coef["petal_width"], float)
assert_type(fit.r2, float)
assert_type(fit.n, int)
assert_type(fit.predict(iris), NDArray[np.float64])
assert_type(fit.predict({"petal_width": [1.0]}), NDArray[np.float64])
assert_type(fit.interval("new.csv"), pl.DataFrame)
assert_type(fit.test("petal_width = 2").p, float)
assert_type(fit.with_coef([1, 2]).predict(), NDArray[np.float64])
assert_type(bh.merge([fit, bh.load("model.json")]).update(iris).table(), pl.DataFrame)
assert_type(bh.fit_by("petal_length ~ petal_width", iris, "species"), pl.DataFrame)
assert_type(bh.design("petal_length ~ species", iris).X, NDArray[np.float64])
assert_type(bh.project([1, 2], [1, 1]).residual, NDArray[np.float64])

fits = bh.fit("petal_length + sepal_length ~ petal_width", iris)
assert_type(fits["sepal_length"].r2, float)
assert_type([each.r2 for each in cast(dict[str, bh.Fit], fits).values()], list[float])


def predict_lazily(frame: dd.DataFrame) -> None:
    assert_type(fit.predict(frame), dd.Series)
    assert_type(fit.interval(frame), dd.DataFrame)


# Under --strict, an unused ignore is an error, so each of these mistakes must be detected.
fit.r_squared  # type: ignore[attr-defined]
fit.r2 = 1.0  # type: ignore[misc]
bh.fitt  # type: ignore[attr-defined]
"""

# For speed, mypy reads only the packages that the script's types come from.
CONFIG = """
[mypy]
strict = True
ignore_missing_imports = True
follow_imports = skip
mypy_path = {source_directory}
[mypy-betahat.*,numpy.*,polars,polars.dataframe.*,dask.dataframe,dask.dataframe.dask_expr,dask.*._collection]
follow_imports = silent
ignore_errors = True
"""


def test_user_script_type_checks(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "mypy.ini").write_text(CONFIG.format(source_directory=Path(bh.__file__).parents[1]))
    # --disallow-any-unimported fails if a skipped package has turned an asserted type into Any.
    command = [sys.executable, "-m", "mypy", "--disallow-any-unimported", "script.py"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr


def test_indexing_by_response_works_for_one_response_and_for_several():
    iris = bh.datasets.iris()
    fit, fits = bh.fit("petal_length ~ petal_width", iris), bh.fit("petal_length + sepal_length ~ petal_width", iris)
    assert type(fits) is dict
    assert fit["petal_length"] is fit
    assert fits["petal_length"].rss == pytest.approx(fit.rss)
    with pytest.raises(KeyError, match="no response 'petal_width'"):
        fit["petal_width"]
    with pytest.raises(TypeError, match="not iterable"):
        list(fit)
