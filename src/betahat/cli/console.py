"""Output, error reporting and exit statuses, shared by all commands."""

import atexit
import gc
import io
import json
import math
import os
import signal
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from betahat.cli.messages import format_message
from betahat.errors import BetahatError, BetahatWarning
lazy from betahat.presentation.text.summary import escape_control_characters

# A shell reports a process that a signal ended as 128 plus the signal's number.
_EXIT_INTERRUPTED, _EXIT_PIPE_CLOSED, _EXIT_TERMINATED = 130, 141, 143


def _echo_message(label: str, message: str) -> None:
    lines = f"{label}: {format_message(message)}".split("\n")
    click.echo("\n".join(map(escape_control_characters, lines)), err=True)


def _get_message(exception: BaseException | str) -> str:
    """Return the Message of an error or warning, whose options str() would discard."""
    return exception.args[0] if isinstance(exception, BetahatError | BetahatWarning) else str(exception)


def queue_notes(messages: Iterable[str]) -> None:
    """Queue `messages` to be printed after the results, deduplicated with the library's warnings."""
    for message in messages:
        warnings.warn(message, BetahatWarning, stacklevel=1)


class Program(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Configure the process, then run the command."""
        # Imports dominate a small job. They create little garbage to collect, before or at exit,
        # and OpenBLAS's idle threads would spin through them.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
        # Unwinding lets `kill` remove temporary files, as Ctrl-C does.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(_EXIT_TERMINATED))
        if isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):
            # Under PYTHONUNBUFFERED a short write silently loses its remainder. A buffer retries, and then raises.
            buffer = io.BufferedWriter(io.FileIO(sys.stdout.fileno(), "w", closefd=False))
            sys.stdout = io.TextIOWrapper(buffer, sys.stdout.encoding, sys.stdout.errors, line_buffering=True)
        return super().__call__(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> None:
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", BetahatWarning)
                super().invoke(ctx)
                sys.stdout.flush()
            for message in dict.fromkeys(_get_message(warning.message) for warning in caught):
                _echo_message("Note", message)
        except KeyboardInterrupt:
            ctx.exit(_EXIT_INTERRUPTED)
        except BrokenPipeError:
            _discard_output()
            ctx.exit(_EXIT_PIPE_CLOSED)
        except (BetahatError, OSError, MemoryError) as error:
            try:
                sys.stdout.flush()
            except OSError:
                _discard_output()
            _echo_message("Error", _get_message(error) or "There is not enough memory.")
            ctx.exit(1)


def _discard_output() -> None:
    """Python flushes standard output as it exits, and a second failure would change the exit status to 120."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def echo_json(value: Any) -> None:
    click.echo(json.dumps(_replace_non_finite(value), indent=2, allow_nan=False, default=str))


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_replace_non_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str | Path]) -> None:
    """Raise if an output is the same file as an input, or if its directory does not exist."""
    input_identities = {_get_file_identity(path, sys.stdin) for path in inputs} - {None}
    for output in filter(None, outputs):
        if _get_file_identity(output, sys.stdout) in input_identities:
            name = "Standard output" if output == "-" else output
            raise BetahatError(f"{name} is also an input, and would be overwritten.", "Write to another file.")
        if not (directory := Path(output).expanduser().parent).is_dir():
            raise BetahatError(f"Cannot write {output}: there is no directory {directory}.", "Create it first.")


def _get_file_identity(path: str | Path, stream: Any) -> tuple[int, int] | None:
    """Return the device and inode of a regular file, or None. The path "-" means `stream`."""
    with suppress(OSError):
        file = stream.fileno() if path == "-" else os.path.expanduser(path)
        if os.path.isfile(file):
            status = os.stat(file)
            return status.st_dev, status.st_ino
    return None
