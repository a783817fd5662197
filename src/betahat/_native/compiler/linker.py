"""Link object files into a shared library with the linkers in Zig. Each rejects an unresolved symbol."""

import subprocess
import sys
from pathlib import Path

from betahat._native.build import BuildError
from betahat._native.targets import INSTRUCTION_SETS


def link_library(object_paths: list[Path], instruction_set: str, system: str, output_path: Path) -> None:
    architecture = INSTRUCTION_SETS[instruction_set].architecture
    arguments: dict[str, list[str | Path]] = {
        "linux": ["ld.lld", "-shared", "-Bsymbolic", "-z", "defs", "-z", "noexecstack", "-o", output_path],
        "win32": ["lld-link", "-dll", "-noentry", "-nodefaultlib", f"-out:{output_path}"],
        "darwin": [
            *("build-lib", "-dynamic", "-target", f"{architecture}-macos.11.0", "-O", "ReleaseFast"),
            *("-fno-compiler-rt", "-fno-allow-shlib-undefined", "-install_name", f"@rpath/{output_path.name}"),
            *("--cache-dir", output_path.parent, "--global-cache-dir", output_path.parent),
            f"-femit-bin={output_path}",
        ],
    }
    command = [sys.executable, "-m", "ziglang", *map(str, arguments[system]), *map(str, object_paths)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise BuildError(f"Linking {output_path.name} failed:\n{process.stdout}{process.stderr}")
