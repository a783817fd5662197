"""The on-disk format of a table: columns.json and one raw binary file per column.

Text would round the values, and R reads this format without a package. The peers' Python 3.14 imports this module.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class CategoricalCodes(NamedTuple):
    """A categorical column. `levels` is sorted, so that every tool uses the same reference level."""

    codes: np.ndarray
    levels: list[str]


type Columns = dict[str, Any]


def write_columns(columns: Columns, directory: Path) -> None:
    temporary_path = directory.with_name(f"{directory.name}.tmp")
    temporary_path.mkdir(exist_ok=True)
    manifest = []
    for index, (name, column) in enumerate(columns.items()):
        values, levels = column if isinstance(column, CategoricalCodes) else (column, None)
        values.tofile(temporary_path / f"{index}.bin")
        manifest.append({"name": name, "file": f"{index}.bin", "dtype": values.dtype.name, "levels": levels})
    (temporary_path / "columns.json").write_text(json.dumps(manifest))
    temporary_path.rename(directory)


def read_columns(directory: Path) -> Columns:
    columns = {}
    for entry in json.loads((directory / "columns.json").read_text()):
        values = np.fromfile(directory / entry["file"], entry["dtype"])
        columns[entry["name"]] = CategoricalCodes(values, entry["levels"]) if entry["levels"] else values
    return columns
