"""The instruction sets and operating systems that the kernels are compiled for."""

import os
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

lazy import numpy as np

from betahat.errors import BetahatError

PACKAGE_DIRECTORY = Path(__file__).parent
# A wheel has its libraries here. A source checkout has no such directory, and builds into its own.
INSTALLED_DIRECTORY = PACKAGE_DIRECTORY / "lib"
OVERRIDE_VARIABLE = "BETAHAT_INSTRUCTION_SET"
# Tells the kernel modules, in the compiler's process, which instruction set they are compiled for.
BUILD_VARIABLE = "BETAHAT_BUILD_INSTRUCTION_SET"
LIBRARY_SUFFIXES = {"linux": ".so", "darwin": ".dylib", "win32": ".dll"}

# The libraries link to nothing. The loader supplies the addresses of these functions, which are given with their
# result and parameter types: i for int32, l for int64 or a pointer, d for double, v for void.
PYTHON_IMPORTS = {
    "PyBuffer_Release": "vl",
    "PyErr_NoMemory": "l",
    "PyErr_Occurred": "l",
    "PyErr_SetString": "vll",
    "PyEval_RestoreThread": "vl",
    "PyEval_SaveThread": "l",
    "PyFloat_AsDouble": "dl",
    "PyList_GetItem": "lll",
    "PyList_Size": "ll",
    "PyLong_AsLongLong": "ll",
    "PyLong_FromLongLong": "ll",
    "PyMem_RawFree": "vl",
    "PyMem_RawMalloc": "ll",
    "PyObject_GetBuffer": "illi",
}
C_IMPORTS = {"memcpy": "llll", "memmove": "llll", "memset": "llil", "exp": "dd", "log": "dd", "pow": "ddd"}


class InstructionSet(NamedTuple):
    architecture: str
    llvm_cpu: str
    lane_count: int  # float64 values in a vector
    has_fma: bool
    numpy_feature: str | None  # the CPU feature, as NumPy names it, that this instruction set requires


# In order of preference. The baseline is NumPy's own.
INSTRUCTION_SETS = {
    "avx512": InstructionSet("x86_64", "x86-64-v4", 8, True, "X86_V4"),
    "avx2": InstructionSet("x86_64", "x86-64-v3", 4, True, "X86_V3"),
    "baseline": InstructionSet("x86_64", "x86-64-v2", 4, False, None),
    "arm64": InstructionSet("aarch64", "generic", 4, True, None),
}


def list_platform_instruction_sets() -> list[str]:
    """Return the instruction sets of this interpreter's architecture."""
    machine = sysconfig.get_platform() if sys.platform == "win32" else os.uname().machine
    aliases = {"win-amd64": "x86_64", "amd64": "x86_64", "win-arm64": "aarch64", "arm64": "aarch64"}
    names = [name for name, entry in INSTRUCTION_SETS.items() if entry.architecture == aliases.get(machine, machine)]
    if not names or sys.platform not in LIBRARY_SUFFIXES:
        raise BetahatError(
            f"betahat needs Linux, macOS or Windows on x86-64 or arm64, not {sys.platform} on {machine}."
        )
    return names


def list_supported_instruction_sets() -> list[str]:
    """Return the instruction sets that this CPU can execute, the fastest first."""
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {})
    features = {None, *extensions.get("baseline", ()), *extensions.get("found", ())}
    return [name for name in list_platform_instruction_sets() if INSTRUCTION_SETS[name].numpy_feature in features]


def select_instruction_set() -> str:
    supported_names = list_supported_instruction_sets()
    name = os.environ.get(OVERRIDE_VARIABLE) or supported_names[0]
    if name not in supported_names:
        raise BetahatError(f"{OVERRIDE_VARIABLE} is {name!r}. Unset it, or choose from {supported_names} on this CPU.")
    return name


def get_library_name(instruction_set: str, system: str = sys.platform) -> str:
    return f"kernels-{instruction_set}{LIBRARY_SUFFIXES[system]}"
