import html
import json
import re
import shutil
import subprocess

import docx
import maketables
import polars as pl
import pytest
from click.testing import CliRunner

import betahat as bh
from betahat.cli import main

IRIS = bh.datasets.iris()
NAMES = ["50%_a&b", "<b>|x", "[a]*\\\\{$#~^}--"]


@pytest.fixture(scope="module")
def fits():
    return {
        "OLS": bh.fit("petal_length ~ petal_width + sepal_width + species", IRIS),
        "Within": bh.fit("petal_length ~ petal_width | species", IRIS, vcov="HC1"),
        "Ridge": bh.fit("petal_length ~ petal_width", IRIS, ridge=1.0),
    }


@pytest.fixture(scope="module")
def markup_table():
    data = IRIS.rename(dict(zip(["petal_width", "sepal_width", "species"], NAMES, strict=True)))
    return bh.tabulate_fits({NAMES[0]: bh.fit(f"petal_length ~ `{NAMES[0]}` + `{NAMES[1]}` | `{NAMES[2]}`", data)})


def parse_rows(table):
    rows = (re.split(r"\s{3,}", line) for line in str(table).splitlines())
    return {label: cells for label, *cells in rows if label and cells}


def test_rows_report_each_fit(fits):
    ols, within, ridge = fits.values()
    table = bh.tabulate_fits(fits)
    rows = parse_rows(table)
    slopes = [f"{fit.coef['petal_width']:.3f}" for fit in fits.values()]
    assert rows["petal_width"] == [f"{slopes[0]}***", f"{slopes[1]}***", slopes[2]]
    assert re.search(rf"\({ols.se['petal_width']:.3f}\) +\({within.se['petal_width']:.3f}\)\n", str(table))
    assert rows["species effects"] == ["No", "Yes", "No"]
    assert rows["N"] == ["150"] * 3
    assert rows["R²"] == [f"{fit.r2:.3f}" for fit in (ols, within, ridge)]
    assert rows["Within R²"] == [f"{within.r2_within:.3f}"]
    assert rows["Standard errors"] == ["classical", "HC1", "none"]


def test_stars_follow_p_values():
    fit = bh.fit("sepal_width ~ sepal_length * species + petal_length * petal_width", IRIS)
    rows = parse_rows(bh.tabulate_fits(fit))
    expected = {name: 3 if p < 0.01 else 2 if p < 0.05 else 1 if p < 0.1 else 0 for name, p in fit.p.items()}
    assert {name: rows[name][0].count("*") for name in fit.p} == expected
    assert len(set(expected.values())) > 2
    assert "*" not in str(bh.tabulate_fits(fit, stars=False))


def test_keep_drop_and_rename(fits):
    table = bh.tabulate_fits(fits, keep=["species", "_width$"], drop="sepal_width", rename={"petal_width": "Width"})
    assert list(parse_rows(table))[:4] == ["species[versicolor]", "species[virginica]", "Width", "species effects"]


def test_small_coefficient_is_not_shown_as_zero():
    fit = bh.fit("petal_length ~ petal_width", IRIS.with_columns(pl.col("petal_width") * 1e6))
    assert parse_rows(bh.tabulate_fits(fit))["petal_width"] == ["2.2e-06***"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "petal_widht("}, "matches no coefficient. Did you mean 'petal_width'"),
        ({"drop": 3}, "a name or a list"),
        ({"rename": {"petal_width": "a", "sepal_width": "a"}}, "two coefficients"),
        ({"digits": -1}, "digits"),
        ({"fits": ["y ~ x"]}, "results of fit"),
    ],
)
def test_invalid_argument(fits, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.tabulate_fits(**{"fits": fits} | options)


def test_names_stay_text_in_html_markdown_and_word(markup_table, tmp_path):
    for extension in ("html", "md", "docx"):
        markup_table.save(tmp_path / f"table.{extension}")
    markdown_cells = re.findall(r"\| ((?:\\.|[^|\\<&*_\[\n])*) (?=\|)", (tmp_path / "table.md").read_text())
    for cells in (
        map(html.unescape, re.findall(r">([^<]*)</td>", (tmp_path / "table.html").read_text())),
        (re.sub(r"\\(.)", r"\1", cell).strip() for cell in markdown_cells),
        (row.cells[0].text for row in docx.Document(tmp_path / "table.docx").tables[0].rows),
    ):
        assert {*NAMES[:2], f"{NAMES[2]} effects"} <= set(cells)


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_latex_compiles_and_names_stay_text(markup_table, tmp_path):
    markup_table.save(tmp_path / "table.tex")
    preamble = r"\documentclass{article}\usepackage{booktabs}"
    (tmp_path / "paper.tex").write_text(preamble + r"\begin{document}\input{table}\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, capture_output=True)
    text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, text=True)
    assert re.search("50%.a&b", text)  # the default font draws an underscore as a rule
    assert "<b>|x" in text


def test_maketables_takes_fits(fits):
    frame = maketables.ETable(list(fits.values()), coef_fmt="b:.3f* (se:.3f)").df.droplevel(0)
    within = fits["Within"]
    assert frame.loc["petal_width"].iloc[1] == f"{within.coef['petal_width']:.3f}*** ({within.se['petal_width']:.3f})"
    assert "*" not in frame.loc["petal_width"].iloc[2]
    assert frame.loc["Observations"].tolist() == ["150"] * 3


def test_summary_is_the_printed_fit(fits):
    assert str(fits["OLS"].summary()) == repr(fits["OLS"].summary()) == str(fits["OLS"])


def test_command_tabulates_several_formulas(tmp_path):
    IRIS.write_csv(tmp_path / "iris.csv")
    formulas = ["petal_length ~ petal_width", "petal_length ~ petal_width | species"]
    expected = str(bh.tabulate_fits([bh.fit(formula, IRIS) for formula in formulas]))

    def run_fit(*flags):
        return CliRunner().invoke(main, ["fit", str(tmp_path / "iris.csv"), *formulas, *flags])

    assert run_fit("--table", str(tmp_path / "out.txt")).stdout.strip() == expected.strip()
    assert (tmp_path / "out.txt").read_text() == expected + "\n"
    assert [record["formula"] for record in json.loads(run_fit("--json").stdout)] == formulas
    assert "table format" in run_fit("--table", str(tmp_path / "out.pdf")).stderr
    assert "one model" in run_fit("--save", str(tmp_path / "model.json")).stderr
