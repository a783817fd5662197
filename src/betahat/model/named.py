"""A vector whose entries have names."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from betahat.errors import suggest_match
from betahat.model.types import FloatArray


class NamedVector(Mapping[str, float]):
    """A read-only, ordered mapping of names to floats. `np.asarray` gives the vector.

    Examples
    --------
    >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris())
    >>> list(fit.coef), np.asarray(fit.coef).round(2)
    (['Intercept', 'petal_width'], array([1.08, 2.23]))
    """

    def __init__(self, names: tuple[str, ...], values: FloatArray) -> None:
        self._names, self._values = names, values

    @cached_property
    def _indexes(self) -> dict[str, int]:
        """The index of each name, under both its exact and its normalized spelling."""
        entries = list(enumerate(self._names))
        return {_normalize_name(name): index for index, name in entries} | {name: index for index, name in entries}

    def __getitem__(self, name: str) -> float:
        if not isinstance(name, str):
            raise KeyError(f"Look up a coefficient by its name, not by {name!r}. For positions, use np.asarray.")
        if (index := self._indexes.get(name, self._indexes.get(_normalize_name(name)))) is None:
            raise KeyError(f"There is no coefficient {name!r}. {suggest_match(name, self._names)}")
        return float(self._values[index])

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        return np.array(self._values, dtype=dtype)

    def __eq__(self, other: object) -> bool:
        """Unlike floats, two aliased entries are equal."""
        if not isinstance(other, Mapping) or set(other) != set(self):
            return False
        return all(
            value == other[name] or (value != value and other[name] != other[name]) for name, value in self.items()
        )

    def __repr__(self) -> str:
        return repr(dict(zip(self._names, self._values.tolist(), strict=True)))


def _normalize_name(name: str) -> str:
    """Remove spaces and backticks from a name. The text after "[" may be a level, whose spaces matter."""
    code, bracket, rest = name.partition("[")
    return "\0" + "".join(code.split()).replace("^", "**").replace("`", "") + bracket + rest
