"""A fit parses a text file of moderate size once, however many passes it needs."""

import gc
import weakref

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.execution import chunk_cache, scan
from betahat.sources.files.file_source import FileSource

MODELS = [
    ("y ~ ns(x, df=4) + poly(z, 2) + g", {}),
    ("y ~ x + g | firm", {"vcov": "cluster:firm"}),
    ("y ~ x + g", {"vcov": "HAC:3"}),
    ("y ~ g | x ~ z", {"vcov": "HC1"}),
    ("y ~ x + g", {"ridge": "auto"}),
    ("y ~ x + g", {"lasso": "auto"}),
]


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    z, noise, errors = rng.normal(size=(3, 3000))
    columns = {"x": z + noise, "z": z, "g": rng.choice(list("abc"), 3000), "firm": rng.integers(0, 40, 3000)}
    table = pl.DataFrame(columns | {"y": z + noise + errors})
    table.write_csv(tmp_path / "table.csv")
    return table


@pytest.fixture
def file_passes(monkeypatch):
    """The columns of each pass that reads the file."""
    passes, iter_chunks = [], FileSource.iter_chunks

    def record_pass(source, columns, max_rows):
        passes.append(columns)
        return iter_chunks(source, columns, max_rows)

    monkeypatch.setattr(FileSource, "iter_chunks", record_pass)
    # Small chunks, whose size differs between passes.
    monkeypatch.setattr(scan, "_CHUNK_ELEMENTS", 4000)
    return passes


@pytest.mark.parametrize("formula, options", MODELS)
@pytest.mark.parametrize("fits_in_cache", [True, False])
def test_result_equals_the_fit_in_memory(formula, options, fits_in_cache, table, file_passes, tmp_path, monkeypatch):
    if not fits_in_cache:
        monkeypatch.setattr(chunk_cache, "MAX_CACHED_ELEMENTS", 5000)
    fit, expected = bh.fit(formula, tmp_path / "table.csv", **options), bh.fit(formula, table, **options)
    assert (len(file_passes) == 1) == fits_in_cache
    assert_allclose(fit.table().drop("term", "p"), expected.table().drop("term", "p"), rtol=1e-8)
    assert_allclose(fit.residuals(), expected.residuals(), atol=1e-10)


@pytest.mark.parametrize(
    "compute",
    [
        lambda data: bh.compare(["y ~ x + z + g", "y ~ z"], data)["rmse"],
        lambda data: bh.fit_path("y ~ x + z + g", data).best.coef,
        lambda data: bh.select_terms("y ~ x + z + g", data).coef,
    ],
)
def test_model_selection_parses_the_file_once(compute, table, file_passes, tmp_path):
    assert_allclose(compute(tmp_path / "table.csv"), compute(table), rtol=1e-8)
    assert len(file_passes) == 1


@pytest.mark.parametrize("formula, options", MODELS)
def test_fit_does_not_keep_the_cache(formula, options, table, tmp_path, monkeypatch):
    references, with_cache = [], scan.Scan.with_cache

    def record_cache(uncached):
        cached = with_cache(uncached)
        references.append(weakref.ref(cached.cache))
        return cached

    monkeypatch.setattr(scan.Scan, "with_cache", record_cache)
    fit = bh.fit(formula, tmp_path / "table.csv", **options)
    gc.collect()
    assert fit.n == 3000
    assert [reference() for reference in references] == [None]
