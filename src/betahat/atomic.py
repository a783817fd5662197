"""Atomic file writes."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from betahat.errors import BetahatError

_MAX_SYMLINK_COUNT = 40


@contextmanager
def open_output(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary stream. A regular file is replaced only if the block succeeds; anything else is written to."""
    target = Path(path).expanduser()
    with _translate_errors(path):
        if (descriptor := _find_descriptor(target)) is not None:
            # Opening the path again would truncate a file that the shell opened for appending.
            with open(descriptor, "wb", closefd=False) as stream:
                yield stream
        elif target.exists() and not target.is_file():
            with target.open("wb") as stream:
                yield stream
        else:
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
                yield stream


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty file with the mode of the regular file `path`, which it replaces only if the block succeeds."""
    with _translate_errors(path):
        target = Path(path).expanduser().resolve()
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
        # A rename needs no permission on the target, and os.access() is always true for root.
        if mode is not None and not (mode & 0o222 and os.access(target, os.W_OK)):
            raise PermissionError(errno.EACCES, "it is read-only. Make it writable, or write to another file")
        temporary_path = target.parent / f".betahat-{os.urandom(8).hex()}.tmp"
        try:
            temporary_path.touch(0o666 if mode is None else mode, exist_ok=False)
            if mode is not None:
                temporary_path.chmod(mode)  # restores the bits that the umask cleared
            yield temporary_path
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def _find_descriptor(path: Path) -> int | None:
    """Return the file descriptor that a path such as /dev/stdout or /dev/fd/3 names."""
    for _ in range(_MAX_SYMLINK_COUNT):
        if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def _translate_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BetahatError(f"Cannot write {path}: {error.strerror or error}.") from None
