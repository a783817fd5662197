"""Compile the kernels when a wheel is built."""

import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

sys.path.insert(0, str(Path(__file__).parent / "src"))

from betahat._native import targets
from betahat._native.build import build_libraries


def get_platform_tag() -> str:
    if sys.platform == "darwin":  # the interpreter may be universal2, but the libraries have one architecture
        return f"macosx_11_0_{'arm64' if 'arm64' in targets.list_platform_instruction_sets() else 'x86_64'}"
    return sysconfig.get_platform().replace("-", "_")


class KernelBuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            # A checkout needs only this CPU's library, and keeps the compiler to rebuild it when a kernel changes.
            build_libraries(targets.select_instruction_set())
            build_data["dependencies"] += self.metadata.config["project"]["optional-dependencies"]["compiler"]
            return
        with ThreadPoolExecutor() as executor:
            for (path,) in executor.map(build_libraries, targets.list_platform_instruction_sets()):
                build_data["force_include"][str(path)] = f"betahat/_native/lib/{path.name}"
        build_data["pure_python"], build_data["tag"] = False, f"py3-none-{get_platform_tag()}"
