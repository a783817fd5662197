"""Whole processes, from start to exit."""

import io
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import Dataset, get_data_directory
from benchmarks.jobs import Tool, Workload, read_nothing
from benchmarks.results import Answer, Role
from benchmarks.timing import Timing
from benchmarks.tools.external import find_rscript

# The installed entry point may not exist in a checkout selected by PYTHONPATH.
BETAHAT_COMMAND = [sys.executable, "-m", "betahat"]


def run_command(command: Sequence[str], empty_cache: bool = False) -> Timing:
    timer_command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("time_command.py"))]
    environment = os.environ | ({"XDG_CACHE_HOME": tempfile.mkdtemp(dir=get_data_directory())} if empty_cache else {})
    process = subprocess.run(
        [*timer_command, *command], capture_output=True, text=True, env=environment, cwd=get_data_directory()
    )
    if process.returncode:
        raise RuntimeError(process.stderr.strip().rpartition("\n")[2])
    output, _, usage = process.stdout.rstrip().rpartition("\n")
    seconds, megabytes = map(float, usage.split())
    return Timing(seconds, output, megabytes)


def _read_coefficients(output: str) -> Answer:
    """The coefficients are sorted, because tools order terms differently."""
    return {"sorted coef": np.sort(np.array(output.strip().rpartition("\n")[2].split(), float))}


def build_command_tool(
    name: str,
    role: Role,
    command: Callable[[Dataset], Sequence[str]],
    read: Callable[[str], Answer] = _read_coefficients,
    empty_cache: bool = False,
) -> Tool:
    def set_up(data: Dataset) -> Workload:
        arguments = command(data)
        run_command(arguments)  # Fills the caches of bytecode, kernels and pages.
        return Workload(partial(run_command, arguments, empty_cache), read)

    return Tool(name, role, set_up, warms_up=False)


def build_python_tool(
    name: str, role: Role, script: str, arguments: Callable[[Dataset], Sequence[str]], **options: Any
) -> Tool:
    return build_command_tool(name, role, lambda data: [sys.executable, "-c", script, *arguments(data)], **options)


def build_betahat_tool(
    arguments: Callable[[Dataset], Sequence[str]], read: Callable[[str], Answer] = read_nothing
) -> Tool:
    return build_command_tool("betahat", "betahat", lambda data: [*BETAHAT_COMMAND, *arguments(data)], read)


def build_fit_command_tool(kind: str) -> Tool:
    def set_up(data: Dataset) -> Workload:
        command = [*BETAHAT_COMMAND, "fit", data.to_file(kind), data.formula]
        # The summary that is timed rounds its values, so the answer comes from this run, which also warms up.
        coefficients = json.loads(run_command([*command, "--json"]).result)["coef"]
        return Workload(partial(run_command, command), lambda _: {"sorted coef": sorted(coefficients.values())})

    return Tool("betahat", "betahat", set_up, warms_up=False)


def get_csv_and_formula(data: Dataset) -> list[str]:
    return [data.to_file("csv"), data.formula]


_STATSMODELS = """
import sys, pandas, statsmodels.formula.api as smf
fit = smf.ols(sys.argv[2], pandas.read_csv(sys.argv[1])).fit()
print(fit.summary())
print(*fit.params)
"""
_R = "a <- commandArgs(TRUE); fit <- lm(as.formula(a[2]), read.csv(a[1])); summary(fit); "
_R += "cat(sprintf('%.17g', coef(fit)))"

statsmodels = build_python_tool("statsmodels script", "peer", _STATSMODELS, get_csv_and_formula)
r_script = build_command_tool("R script", "peer", lambda data: [find_rscript(), "-e", _R, *get_csv_and_formula(data)])
import_baseline = build_python_tool(
    "importing NumPy and Polars", "baseline", "import numpy, polars", lambda _: [], read=read_nothing
)


def _save_arrays(data: Dataset) -> list[str]:
    paths = [str(get_data_directory() / f"{data.cache_key}-{name}.npy") for name in "Xy"]
    if not all(map(os.path.exists, paths)):
        for path, values in zip(paths, data.to_arrays()[:2], strict=True):
            np.save(path, values)
    return paths


def build_array_script_tool(name: str, role: Role, script: str, **options: Any) -> Tool:
    """Load X and y, and run a script that prints the coefficients."""
    return build_python_tool(
        name, role, f"import sys, numpy\nX, y = map(numpy.load, sys.argv[1:])\n{script}", _save_arrays, **options
    )


_FIT_ARRAYS = "import betahat; fit = betahat.fit_arrays(X, y); fit.se; print(*fit.coef.values())"
_RIDGE = "from sklearn.linear_model import Ridge; fit = Ridge(alpha=0).fit(X, y); print(fit.intercept_, *fit.coef_)"
_POLARS_DS = "from polars_ds.linear_models import LR; fit = LR(True).fit(X, y); print(fit.bias(), *fit.coeffs())"

script = build_array_script_tool("betahat", "betahat", _FIT_ARRAYS)
first_script = build_array_script_tool("betahat, empty cache", "betahat", _FIT_ARRAYS, empty_cache=True)
polars_ds_script = build_array_script_tool("polars-ds", "peer", _POLARS_DS)
ridge_script = build_array_script_tool("Ridge(alpha=0)", "peer", _RIDGE)
load_baseline = build_array_script_tool("loading the arrays", "baseline", "", read=read_nothing)


def _prepare_betahat_predict(data: Dataset) -> list[str]:
    run_command([*BETAHAT_COMMAND, "fit", *get_csv_and_formula(data), "--save", "model.json"])
    return ["predict", "model.json", data.to_file("csv")]


def _prepare_statsmodels_predict(data: Dataset) -> list[str]:
    run_command(
        [sys.executable, "-c", _STATSMODELS + "fit.save('model.pickle', remove_data=True)", *get_csv_and_formula(data)]
    )
    return ["model.pickle", data.to_file("csv")]


def _read_predictions(output: str) -> Answer:
    import polars as pl

    return {"prediction": pl.read_csv(io.StringIO(output), infer_schema_length=None)["prediction"].to_numpy()}


_PREDICT = """
import sys, pandas, statsmodels.iolib.smpickle as pickles
table = pandas.read_csv(sys.argv[2])
table.assign(prediction=pickles.load_pickle(sys.argv[1]).predict(table)).to_csv(sys.stdout, index=False)
"""
predict_command = build_betahat_tool(_prepare_betahat_predict, _read_predictions)
statsmodels_predict = build_python_tool(
    "statsmodels script", "peer", _PREDICT, _prepare_statsmodels_predict, read=_read_predictions
)
