"""Errors as data, and remedies that work when pasted into Python or a shell."""

import ast
import pickle
import re
import subprocess
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
import xlsxwriter
from click.testing import CliRunner

import betahat as bh
from betahat.cli import main
from betahat.cli.messages import format_message
from betahat.errors import Message, Option


def write_table(path, values):
    pl.DataFrame({"x": values, "y": [index**2 for index in range(len(values))]}).write_csv(path)
    return str(path)


def split_in_shell(text):
    output = subprocess.run(["bash", "-c", f"printf '%s\\0' {text}"], capture_output=True, check=True).stdout
    return output.decode().split("\0")[:-1]


def test_attributes_survive_pickling(tmp_path):
    path = write_table(tmp_path / "data.csv", ["1", "2", "bad", "4"])
    with pytest.raises(bh.BetahatError) as caught:
        bh.fit("y ~ x", path)
    error = pickle.loads(pickle.dumps(caught.value.extend_message("In partition 2: ")))
    assert (error.column, error.location) == ("x", "line 4 of data.csv")
    assert error.remedy.options == [("na", ["bad"]), ("n_rows", 2)]
    assert str(error).startswith("In partition 2: Column 'x'")
    assert str(error).endswith(error.remedy)
    assert "use bh.read(..., na=['bad']) if" in str(error)
    assert "use --na bad if" in format_message(error.args[0])


def test_template_applies_conversions_and_keeps_nested_options():
    remedy = t"pass {Option('shuffle', True)} or {Option('skip_rows')}"
    message = Message(t"{1234:,} rows of {'na='!r}: {remedy}.")
    assert message == "1,234 rows of 'na=': pass shuffle=True or skip_rows=."
    assert format_message(message) == "1,234 rows of 'na=': pass --shuffle or --skip-rows."


@pytest.mark.parametrize("value", ["it's", "a b", "$HOME", "*", ",", "", "a\tb", "1\u00a0kg", "-", 'é"\\', "na=1"])
def test_shell_reads_flag_values_unchanged(value):
    flags = format_message(Message(t"{Option('na', ['x', value])}"))
    assert flags.isprintable()
    assert split_in_shell(flags) == ["--na", "x", "--na", value]


@pytest.mark.filterwarnings("ignore:Dropped 3 rows")
@pytest.mark.parametrize(
    "values",
    [
        ["1", "2", "it's", "4", "no data", "-x", "7", "9"],
        ["1,234", "2,345", "4,000"],
        ["1 234", "2 345", "4 000"],
        ["$1", "$2", "$7"],
        ["01/02/2024", "02/03/2024", "05/03/2024"],
        ["12/31/24", "01/30/24", "02/20/24"],
    ],
)
def test_pasted_remedies_give_the_same_fit_in_python_and_in_the_command(tmp_path, values):
    path = write_table(tmp_path / "data.csv", values)
    options, flags = {}, {}
    while (result := CliRunner().invoke(main, ["fit", path, "y ~ x", "--json", *chain(*flags.values())])).exit_code:
        with pytest.raises(bh.BetahatError) as caught:
            bh.fit("y ~ x", bh.read(path, **options))
        option = caught.value.remedy.options[0]
        flag = format_message(Message(t"{option}"))
        assert options.get(option.name) != option.value
        assert flag in result.stderr
        options |= eval(str(option), {"bh": SimpleNamespace(read=lambda _, **keywords: keywords)})
        flags[option.name] = split_in_shell(flag)
    assert options
    assert repr(float(bh.fit("y ~ x", bh.read(path, **options)).coef["x"])) in result.stdout


def test_note_names_a_flag_in_the_command_and_is_saved_as_plain_text(tmp_path):
    path, model_path = str(tmp_path / "book.xlsx"), str(tmp_path / "model.json")
    with xlsxwriter.Workbook(path) as workbook:
        for sheet in ("first", "Q2 sales"):
            pl.DataFrame({"x": [1, 2, 4], "y": [1, 3, 2]}).write_excel(workbook, sheet)
    result = CliRunner().invoke(main, ["fit", path, "y ~ x", "--save", model_path])
    assert "Choose another with --sheet 'Q2 sales'." in result.stderr
    assert bh.load(model_path).notes[0].endswith("Choose another with bh.read(..., sheet='Q2 sales').")


def test_no_message_writes_a_flag_option_as_prose():
    """Text such as "ridge=", or an Option in an f-string, would reach the command in Python's syntax."""
    names = {parameter.name for command in main.commands.values() for parameter in command.params}
    # These are also parameters of methods that the command never calls.
    names -= {"by", "data", "formula", "model"}
    # The command has no hypothesis tests, so test(method=...) is Python in every interface.
    prose = re.compile(rf"(?<!as in )(?<!test\()\b({'|'.join(names)})=")
    offenders = []
    for path in Path(bh.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.JoinedStr) and "Option(" in ast.unparse(node):
                offenders.append(ast.unparse(node))
            elif isinstance(node, ast.Call) and re.search(r"Error$|^issue_warning$|^Note$", ast.unparse(node.func)):
                texts = (str(child.value) for child in ast.walk(node) if isinstance(child, ast.Constant))
                offenders += filter(prose.search, texts)
    assert offenders == []
