"""Build the libraries of a source checkout. Outputs are named by a hash of their sources, so none is ever stale."""

import hashlib
import os
import re
import sys
from pathlib import Path
lazy import subprocess

from betahat._native.targets import BUILD_VARIABLE, PACKAGE_DIRECTORY, get_library_name

BUILD_DIRECTORY = Path(os.environ.get("BETAHAT_BUILD_DIRECTORY", PACKAGE_DIRECTORY.parents[2] / "build" / "native"))
_KERNEL_IMPORT = re.compile(r"^from betahat\._native\.kernels(?:\.(\w+) import| import ([\w, ]+))", re.MULTILINE)


class BuildError(RuntimeError):
    """The kernels could not be compiled or linked."""


def read_kernel_sources() -> dict[str, str]:
    return {path.stem: path.read_text("utf-8") for path in sorted(PACKAGE_DIRECTORY.glob("kernels/[!_.]*.py"))}


def hash_sources(sources: dict[str, str], module_names: list[str]) -> str:
    """Return a hash of these kernel modules, of those that they import, and of the compiler."""
    closure = list(module_names)
    for name in closure:
        imported_names = re.findall(r"\w+", " ".join(map("".join, _KERNEL_IMPORT.findall(sources[name]))))
        closure += sorted(set(imported_names).intersection(sources).difference(closure))
    shared_paths = [PACKAGE_DIRECTORY / name for name in ("double_double.py", "signatures.py", "targets.py")]
    shared_paths += sorted(PACKAGE_DIRECTORY.glob("compiler/*.py"))
    texts = [sources[name] for name in closure] + [path.read_text("utf-8") for path in shared_paths]
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]


def get_library_path(instruction_set: str, system: str) -> Path:
    sources = read_kernel_sources()
    return BUILD_DIRECTORY / hash_sources(sources, list(sources)) / get_library_name(instruction_set, system)


def build_libraries(instruction_set: str, systems: tuple[str, ...] = (sys.platform,)) -> list[Path]:
    """Return the path of the library for each operating system, compiling the modules that have changed."""
    paths = [get_library_path(instruction_set, system) for system in systems]
    if all(path.exists() for path in paths):
        return paths
    # Numba reads its settings on import, so it gets a process of its own, without the user's. It must not optimise
    # for this machine: the compiler does that for the target.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    search_path = os.pathsep.join(filter(None, [str(PACKAGE_DIRECTORY.parents[1]), os.environ.get("PYTHONPATH")]))
    environment |= {BUILD_VARIABLE: instruction_set, "NUMBA_OPT": "0", "PYTHONPATH": search_path}
    command = [sys.executable, "-P", "-m", "betahat._native.compiler", *systems]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise BuildError(
            f"The kernels in {PACKAGE_DIRECTORY / 'kernels'} failed to build for {instruction_set}. Building needs the "
            f"packages of [build-system] in pyproject.toml. The compiler reported:\n{process.stderr}"
        )
    return paths
