"""Panel HAC and Driscoll-Kraay errors against fixest and sandwich (see record_panel_errors.R)."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support.fits import ignore_warnings

import betahat as bh

pytestmark = ignore_warnings

SANDWICH = json.loads(Path(__file__).with_name("small_samples_r.json").read_text())
FIXEST = json.loads(Path(__file__).with_name("panel_errors_r.json").read_text())
PANEL = pl.DataFrame(SANDWICH["panel"], strict=False)


@pytest.mark.parametrize("case", FIXEST["cases"], ids=lambda c: f"{c['formula']} {c['vcov']} {c['weighted']}")
def test_errors_agree_with_fixest(case):
    options = {"entity": "firm", "time": "year", "weights": "w" if case["weighted"] else None}
    assert_allclose(np.asarray(bh.fit(case["formula"], PANEL, vcov=case["vcov"], **options).se), case["se"], rtol=1e-7)


def test_driscoll_kraay_agrees_with_sandwich():
    fit = bh.fit("y ~ x + z", PANEL, weights="w", time="year", vcov=bh.DriscollKraay(3))
    assert_allclose(np.asarray(fit.se), SANDWICH["driscoll_kraay"], rtol=1e-8)
    assert fit.test("x").df_resid == 11


@pytest.mark.parametrize("vcov", ["hac:3", "driscoll-kraay:3"])
def test_files_dates_missing_times_and_saving_preserve_the_errors(vcov, tmp_path):
    options = {"entity": "firm", "time": "year", "vcov": vcov}
    expected = bh.fit("y ~ x", PANEL, **options)
    expected.save(tmp_path / "model.json")
    extended = pl.concat([PANEL, PANEL.head(2).with_columns(year=None)], how="vertical_relaxed")
    extended.write_csv(tmp_path / "panel.csv")
    dated = PANEL.with_columns(year=pl.date(2000 + pl.col("year"), 1, 1))
    fits = [
        bh.fit("y ~ x", data, **options) for data in (tmp_path / "panel.csv", list(extended.iter_slices(20)), dated)
    ]
    for fit in [*fits, bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(expected))]:
        assert fit.vcov == expected.vcov
        assert_allclose(fit.table().drop("term"), expected.table().drop("term"), rtol=1e-9)


def test_stream_is_refused():
    with pytest.raises(bh.BetahatError, match="two passes"):
        bh.fit("y ~ x", PANEL, time="year").with_vcov("DK:2", data=iter([PANEL]))


def test_dropped_period_stays_a_gap():
    series = PANEL.drop_nulls().with_row_index("day")
    gaps = series.with_columns(y=pl.when(pl.col("day") % 2 == 0).then("y"))
    fit = bh.fit("y ~ x", gaps.reverse(), time="day", vcov="HAC:1")
    assert_allclose(np.asarray(fit.se), np.asarray(fit.with_vcov("HC0").se))


def test_entity_without_time_follows_the_row_order():
    panel = PANEL.drop_nulls().with_columns(step=pl.int_range(pl.len()).over("firm"))
    implicit, explicit = (bh.fit("y ~ x", panel, entity="firm", time=time, vcov="HAC:2") for time in (None, "step"))
    assert_allclose(np.asarray(implicit.se), np.asarray(explicit.se))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vcov": "DK:2"}, "time="),
        ({"vcov": "DK:12", "time": "year"}, "more periods"),
        ({"vcov": "HAC:2", "time": "year"}, "entity="),
        ({"vcov": "DK:1", "time": "g"}, "chronological"),
    ],
)
def test_bad_panels_are_refused(options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit("y ~ x", PANEL, **options)
