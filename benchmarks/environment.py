"""The hardware and package versions of a run."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil

from benchmarks.results import PeerNotInstalledError
from benchmarks.tools.external import find_peer_python, find_rscript

_PACKAGES = "betahat numpy scipy polars pandas polars-ds scikit-learn statsmodels dask dask-ml pyspark"
# Each script prints one "name version" line for each installed package.
_R_SCRIPT = """
cat("R", format(getRversion()), fill = TRUE)
for (name in c("fixest")) try(cat(name, format(packageVersion(name)), fill = TRUE))
"""
_PYTHON_SCRIPT = """
from importlib.metadata import distributions
for package in distributions():
    if package.name in ("glum", "pyfixest"):
        print(package.name, package.version)
"""


def describe_hardware() -> str:
    processor = platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return f"{processor}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}"


def get_versions() -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for package in _PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    for find_interpreter, arguments in [(find_rscript, ["-e", _R_SCRIPT]), (find_peer_python, ["-c", _PYTHON_SCRIPT])]:
        with suppress(PeerNotInstalledError):
            output = subprocess.run([find_interpreter(), *arguments], capture_output=True, text=True).stdout
            versions.update(re.findall(r"^(\S+) (\S+)$", output, re.MULTILINE))
    return versions
