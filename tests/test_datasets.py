import subprocess
import sys

import polars as pl
import pytest

from betahat import datasets


def test_diamonds_has_its_grades_in_order():
    diamonds = datasets.diamonds()
    assert diamonds.shape == (53_940, 10)
    assert diamonds.row(0) == (0.23, "Ideal", "E", "SI2", 61.5, 55, 326, 3.95, 3.98, 2.43)
    assert diamonds["cut"].dtype == pl.Enum(["Fair", "Good", "Very Good", "Premium", "Ideal"])
    assert diamonds["color"].dtype == pl.Enum(list("DEFGHIJ"))
    assert diamonds["clarity"].dtype == pl.Enum(["I1", "SI2", "SI1", "VS2", "VS1", "VVS2", "VVS1", "IF"])


def test_diamonds_equals_the_published_file(shared):
    published = pl.read_csv(shared / "data" / "diamonds.csv", infer_schema_length=None)
    assert datasets.diamonds().cast(published.schema).equals(published)


def test_iris():
    iris = datasets.iris()
    assert iris.columns == ["sepal_length", "sepal_width", "petal_length", "petal_width", "species"]
    assert iris["species"].to_list() == ["setosa"] * 50 + ["versicolor"] * 50 + ["virginica"] * 50
    assert iris.drop("species").sum().row(0) == pytest.approx((876.5, 458.6, 563.7, 179.9))


def test_importing_does_not_load_polars():
    script = "import sys, betahat.datasets; print('polars' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
