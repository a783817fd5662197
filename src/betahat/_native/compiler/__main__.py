"""Build the library of one instruction set, for each operating system that the command line names."""

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from betahat._native.build import BUILD_DIRECTORY, BuildError, get_library_path, hash_sources, read_kernel_sources
from betahat._native.compiler.codegen import emit_object, generate_import_table
from betahat._native.compiler.entry_points import generate_module_ir
from betahat._native.compiler.linker import link_library
from betahat._native.targets import BUILD_VARIABLE


def _create_once(path: Path, write: Callable[[Path], None]) -> Path:
    """Create `path` unless it exists. The rename is atomic, so concurrent builds are safe."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as directory:
            write(temporary_path := Path(directory, path.name))
            temporary_path.replace(path)
    return path


def main(instruction_set: str, systems: list[str]) -> None:
    sources, generate_ir = read_kernel_sources(), cache(generate_module_ir)

    def write_object(system: str, name: str, path: Path) -> None:
        modules = generate_ir(name) if name in sources else [generate_import_table(system)]
        path.write_bytes(emit_object(name, modules, instruction_set, system))

    # A module without entry points has only helpers, which are compiled into their callers.
    names = [name for name, source in sources.items() if "\n@kernel\n" in source or name == "dispatch"]
    hashes = {name: hash_sources(sources, [name]) for name in names} | {"import-table": hash_sources(sources, [])}
    # Named before compiling, so that a source that is edited meanwhile does not get these objects.
    library_paths = {system: get_library_path(instruction_set, system) for system in systems}
    for system in systems:
        directory = BUILD_DIRECTORY / f"{instruction_set}-{system}"
        object_paths = [
            _create_once(directory / f"{name}-{source_hash}.o", partial(write_object, system, name))
            for name, source_hash in hashes.items()
        ]
        link = partial(link_library, object_paths, instruction_set, system)
        _create_once(library_paths[system], link)


if __name__ == "__main__":
    try:
        main(os.environ[BUILD_VARIABLE], sys.argv[1:])
    except BuildError as error:
        sys.exit(str(error))
