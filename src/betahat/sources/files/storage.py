"""Find files, and open them with decompression."""

import atexit
import glob
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from itertools import takewhile
from pathlib import Path, PurePath
from typing import IO, Any
from urllib.parse import unquote
lazy import select
lazy import tempfile

import polars as pl

from betahat.errors import BetahatError, format_list
from betahat.sources.files.options import ENCODING_REMEDY
from betahat.sources.forking import check_polars_workers

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_COMPRESSORS = {
    ".gz": "gzip",
    ".bz2": "bz2",
    ".xz": "lzma",
    ".zst": "compression.zstd",
}
_FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "xlsx"),
    ".dta": "stata",
    ".sav": "spss",
    ".zsav": "spss",
    ".sas7bdat": "sas",
    ".xpt": "xport",
}
# The metadata files of Spark and similar writers.
_WRITER_FILES = {"_SUCCESS", "_temporary", "_metadata", "_common_metadata"}
_NOT_DATA = re.compile(r"\..*|_[^=]*|~\$.*|readme.*|license.*|.*\.(md|crc|sas7bcat)", re.IGNORECASE)


@dataclass(frozen=True)
class InputFile:
    path: Path
    # Its name in messages.
    label: str
    # The Hive partition keys and values in its path.
    partition: tuple[tuple[str, str | None], ...] = ()

    @property
    def _suffix(self) -> str:
        return self.path.suffix.lower()

    def detect_format(self) -> str:
        name = self.path.stem if self._suffix in _COMPRESSORS else self.path.name
        if self._suffix == ".zip":
            with self._open_binary() as member:
                name = member.name
        return _FORMATS.get(PurePath(name).suffix.lower(), "csv")

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert any read failure to a BetahatError. Each library has its own exceptions for corrupt files."""
        check_polars_workers()
        try:
            yield
        except BetahatError, MemoryError:
            raise
        except (Exception, pl.exceptions.PanicException) as error:
            reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
            raise BetahatError(f"Cannot read {self.label}: {reason.rstrip('.')}.", location=self.label) from error

    @contextmanager
    def _open_binary(self) -> Iterator[IO[bytes]]:
        with self.translate_errors(), ExitStack() as stack:
            if self._suffix == ".zip":
                archive = stack.enter_context(import_module("zipfile").ZipFile(self.path))
                yield stack.enter_context(archive.open(self._get_only_member(archive.namelist())))
            else:
                yield stack.enter_context(import_module(_COMPRESSORS.get(self._suffix, "io")).open(self.path, "rb"))

    def _get_only_member(self, names: list[str]) -> str:
        # macOS adds hidden files to the archives that it makes.
        members = [name for name in names if not name.endswith("/") and PurePath(name).name[:1] != "."]
        if len(members) != 1:
            member_list = format_list(members) or "nothing"
            raise BetahatError(
                f"{self.label} must hold one file, but holds {member_list}.",
                "Unzip it and name one.",
                location=self.label,
            )
        return members[0]

    @contextmanager
    def open_text(self, encoding: str | None) -> Iterator[io.TextIOWrapper]:
        """Open as text without a byte-order mark, in which every line ends in a line feed."""
        with self._open_binary() as stream:
            try:
                text = io.TextIOWrapper(stream, encoding or "utf-8")
                if text.read(1) != "\ufeff":
                    text.seek(0)
                yield text
            except UnicodeError as error:
                cause = f"{self.label} is not {encoding or 'UTF-8'} text."
                raise BetahatError(cause, ENCODING_REMEDY, location=self.label) from error

    def get_seekable_path(self) -> Path | bytes:
        """Return the path, or the decompressed content, for formats that need random access."""
        if self._suffix not in (".zip", *_COMPRESSORS):
            return self.path
        with self._open_binary() as stream:
            return stream.read()

    def compute_fingerprint(self) -> tuple[int, int]:
        with self.translate_errors():
            status = self.path.stat()
        return status.st_size, status.st_mtime_ns


def find_files(paths: Paths) -> list[InputFile]:
    path_list = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not path_list or not all(isinstance(path, str | os.PathLike) for path in path_list):
        raise BetahatError(f"Give a path, a glob or a list of paths, not {paths!r:.60}.")
    return [file for path in path_list for file in _find_matching_files(os.fspath(path))]


def _find_matching_files(name: str) -> list[InputFile]:
    if name == "-":
        return [_spool_pipe(sys.stdin.buffer, "standard input")]
    if re.match(r"[A-Za-z][\w+.-]+://", name):
        raise BetahatError(f"{name} is a URL, and only local files are read.", "Download it first.")
    name = os.path.expanduser(name)
    if os.path.isdir(name):
        return _list_directory(name)
    if os.path.exists(name) and not os.path.isfile(name):
        with InputFile(Path(name), name).translate_errors(), open(name, "rb") as pipe:
            return [_spool_pipe(pipe, name)]
    if os.path.exists(name):
        return [InputFile(Path(name).absolute(), Path(name).name)]
    # Only directories that a wildcard matched can be partitions.
    depth = len(list(takewhile(lambda part: glob.escape(part) == part, PurePath(name).parts)))
    matches = filter(os.path.isfile, glob.glob(name, recursive=True))
    paths = [path for path in matches if _WRITER_FILES.isdisjoint(PurePath(path).parts[depth:])]
    if not paths:
        raise BetahatError(f"No file matches {name}." if "*" in name else f"There is no file {name}.")
    return _build_files(paths, depth)


def _list_directory(name: str) -> list[InputFile]:
    if any(Path(name, log).is_dir() for log in ("_delta_log", ".hoodie")):
        raise BetahatError(
            f"{name} is a table with a transaction log, and its files may hold deleted rows.",
            "Pass a query of it, such as polars.scan_delta(...), or export it to Parquet.",
        )
    depth, pattern = len(PurePath(name).parts), os.path.join(glob.escape(name), "**", "*")
    matches = filter(os.path.isfile, glob.glob(pattern, recursive=True))
    files = _build_files(
        [path for path in matches if not any(map(_NOT_DATA.fullmatch, PurePath(path).parts[depth:]))], depth
    )
    if not files:
        raise BetahatError(f"The directory {name} holds no data files.")
    suffixes = {file.detect_format(): file.path.suffix for file in files}
    if len(suffixes) > 1:
        globs = " or ".join(repr(pattern + suffix) for suffix in suffixes.values())
        raise BetahatError(f"The directory {name} holds files of several formats.", f"Give a glob: {globs}.")
    return files


def _build_files(paths: list[str], depth: int) -> list[InputFile]:
    """Return files in natural order, with the partitions that follow the first `depth` components of their paths."""
    files = []
    for path in sorted(paths, key=_get_natural_key):
        pairs = (directory.partition("=") for directory in PurePath(path).parts[depth:-1])
        partition = tuple(
            (unquote(key), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value))
            for key, sign, value in pairs
            if key and sign
        )
        # Files of a glob may share their last name.
        files.append(InputFile(Path(path).absolute(), path if len(paths) > 1 else Path(path).name, partition))
    return files


def _get_natural_key(path: str) -> tuple[list[str | int], str]:
    """Return a key by which part.2 sorts before part.10."""
    return [int(text) if index % 2 else text for index, text in enumerate(re.split(r"(\d+)", path))], path


def _spool_pipe(pipe: Any, label: str) -> InputFile:
    """Copy a pipe to a temporary file, so that it can be read more than once."""
    descriptor, name = tempfile.mkstemp(prefix="betahat-")
    file = InputFile(Path(name), label)
    atexit.register(file.path.unlink, missing_ok=True)
    with file.translate_errors(), open(descriptor, "wb") as output:
        while block := _read_interruptibly(pipe):
            output.write(block)
    return file


def _read_interruptibly(pipe: Any) -> bytes:
    """Wait with a timeout, because Polars' SIGINT handler makes a blocked read restart and so ignore Ctrl-C."""
    with suppress(OSError):  # `select` rejects in-memory streams, and pipes on Windows
        while not select.select([pipe], [], [], 0.1)[0]:
            pass
    return pipe.read1(1 << 20)
