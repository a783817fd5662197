"""A record as strict JSON that people can read, under a version and a checksum."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from betahat import limits
from betahat.atomic import open_output
from betahat.errors import BetahatError

FORMAT = "betahat model"
VERSION = 2


def build_damage_error(label: object, cause: object) -> BetahatError:
    return BetahatError(f"{label} is damaged: {str(cause).rstrip('.')}. Restore it from a copy, or fit and save again.")


def check_version(record: Any, label: object) -> None:
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise BetahatError(f"{label} is not a betahat model. Give a file from fit.save() or betahat fit --save.")
    version = record.get("version")
    if type(version) is not int or version < 1:
        raise build_damage_error(label, f"version must be a positive integer, not {version!r:.60}")
    if version > VERSION:
        raise BetahatError(
            f"{label} is from a newer betahat: its format has version {version}, and this release reads up to "
            f"version {VERSION}. Upgrade betahat."
        )


def compute_checksum(record: dict[str, Any]) -> str:
    """The checksum covers the values, and is independent of whitespace and line endings."""
    content = {key: value for key, value in record.items() if key != "checksum"}
    return hashlib.sha256(_dump_json(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def write_record(record: dict[str, Any], path: Path) -> None:
    byte_count = 0
    with open_output(path) as file:
        for fragment in _iter_indented(record | {"checksum": compute_checksum(record)}, "\n"):
            # The escape for half a surrogate pair is the same in Python and in JSON.
            byte_count += file.write(fragment.encode(errors="backslashreplace"))
            _check_byte_count(f"The model for {path}", byte_count, "Pickle it instead.")
        file.write(b"\n")


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(_read_bytes(path), parse_constant=_reject_constant)
        check_version(record, path)
        if record.get("checksum") != compute_checksum(record):
            raise build_damage_error(
                path, "its checksum does not match its content, so it was changed after it was saved"
            )
    except BetahatError:
        raise
    except OSError as error:
        raise BetahatError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise build_damage_error(path, f"it is not JSON that a model could hold ({error!s:.200})") from error
    return record


def _read_bytes(path: Path) -> bytes:
    remedy = "Check that it is a model file."
    _check_byte_count(path, path.stat().st_size, remedy)
    with path.open("rb") as file:
        content = bytearray(file.read(1 << 16))
        # A data file given by mistake is rejected before it is read in full.
        if not content.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
            check_version(None, path)
        while block := file.read(1 << 24):
            content += block
            _check_byte_count(path, len(content), remedy)
    return bytes(content)


def _check_byte_count(label: object, byte_count: int, remedy: str) -> None:
    if byte_count > limits.MAX_MODEL_FILE_BYTES:
        raise BetahatError(
            f"{label} is too large: a model file has at most {limits.MAX_MODEL_FILE_BYTES:,} bytes. {remedy}"
        )


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not a finite number")


def _dump_json(value: Any, **options: Any) -> str:
    return json.dumps(value, allow_nan=False, default=lambda array: array.tolist(), **options)


def _iter_indented(value: Any, newline: str) -> Iterator[str]:
    """Indent what is nested, but keep a list or an object of scalars on one line."""
    inner_newline = newline + "  "
    if not _is_nested(value):
        yield _dump_json(value, ensure_ascii=False)
        return
    is_object = isinstance(value, dict)
    yield "{" if is_object else "["
    for index, item in enumerate(value):
        yield "," * (index > 0) + inner_newline + (f"{_dump_json(item, ensure_ascii=False)}: " if is_object else "")
        yield from _iter_indented(value[item] if is_object else item, inner_newline)
    yield newline + ("}" if is_object else "]")


def _is_nested(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 1 and value.size > 0
    items = value.values() if isinstance(value, dict) else value[:1] if isinstance(value, list | tuple) else ()
    return any(isinstance(item, dict | list | tuple | np.ndarray) for item in items)


def validate_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise BetahatError(f"path must be the path of a model file, not {path!r:.60}.")
    return Path(path).expanduser()
