"""Load the pickles of release 0.1.0, which name its internal classes.

Each such class resolves to an inert stand-in that only holds the pickled attributes. The stand-ins are converted to
a record of format version 1, which then takes the ordinary migration. No current internal class is involved.

`pickle.loads` offers no hook but the import of a module and the lookup of an attribute on it, so an import finder
gives the modules at the old paths a type that controls that lookup.
"""

import sys
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
lazy from weakref import finalize, ref

lazy import numpy as np

lazy from betahat.serialization.encoding import encode_levels, encode_rounding
lazy from betahat.serialization.schema import convert_to_builtins

_PACKAGES = ("algebra", "encoding", "formula", "inference", "model", "passes", "sklearn", "solution", "sources")
_PREFIXES = tuple(f"betahat.{package}" for package in _PACKAGES)

# The old locations of public names, and the modules that export them now.
_PUBLIC_NAMES = {
    ("betahat.inference.covariance", "Cluster"): "betahat",
    ("betahat.inference.covariance", "HAC"): "betahat",
    ("betahat.model.guess", "Guess"): "betahat",
    ("betahat.sklearn.formulas", "Basis"): "betahat.sklearn",
    ("betahat.sklearn.formulas", "FormulaRegressor"): "betahat.sklearn",
    ("betahat.sklearn.linear", "LinearRegression"): "betahat.sklearn",
    ("betahat.sklearn.linear", "Ridge"): "betahat.sklearn",
}
# The outermost internal classes. Every other one occurs only within the state of one of these.
_ROOT_NAMES = {
    ("betahat.inference.result", "Result"),
    ("betahat.model.data", "DataReference"),
    ("betahat.passes.scan", "Scan"),
    ("betahat.solution.estimate", "Estimate"),
}
_NAMED = ("betahat.model.named", "Named")
_ENTRY_MODULES = {
    name for module, _ in (*_PUBLIC_NAMES, *_ROOT_NAMES, _NAMED) for name in (module, module.rpartition(".")[0])
}
_INTERNAL_ATTRIBUTES = ("_data", "_estimates", "_gradient", "_result", "_shown")

_open_root: ContextVar[Callable[[], Any] | None] = ContextVar("open_root", default=None)
_open_root_count = 0  # in all threads
_count_lock = threading.RLock()  # reentrant, because a finalizer can run at any point


def _get_open_root() -> _Root | None:
    """Return the root whose state this thread is unpickling. The reference is weak, so a failed load releases it."""
    reference = _open_root.get()
    return reference() if reference else None


class _StandIn:
    """It hashes by identity, so it can be a dict key before its state is set."""

    def __new__(cls, *_: object) -> _StandIn:
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        # A class with __slots__ pickles them as the second item of a tuple.
        vars(self).update(state[1] if isinstance(state, tuple) else state)


class _Root(_StandIn):
    # A slot keeps this out of the pickled attributes.
    __slots__ = ("_close",)
    _close: Callable[[], object]

    def __new__(cls) -> _Root:
        root = object.__new__(cls)
        if _get_open_root() is None:
            _open_root.set(ref(root))
            _count_open_roots(1)
            root._close = finalize(root, _count_open_roots, -1)
        return root

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        if _get_open_root() is self:
            _open_root.set(None)
            self._close()


class _Named:
    """A vector such as `fit.coef`. No other object contains it, so it converts itself."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vector = import_module("betahat.model.named").NamedVector(state["_names"], state["_values"])
        self.__class__, self.__dict__ = type(vector), vars(vector)


def _count_open_roots(change: int) -> None:
    """Intercept every attribute lookup only while a root is open, because that makes each lookup a Python call."""
    global _open_root_count
    with _count_lock:
        _open_root_count += change
        lookup = _get_attribute_in_root if _open_root_count else ModuleType.__getattribute__
        _ReleasedModule.__getattribute__ = lookup  # type: ignore[method-assign, assignment]


def _get_attribute_in_root(module: ModuleType, name: str) -> Any:
    """Within a root, names that are still in use also resolve to stand-ins, except for betahat's own imports."""
    if (
        _get_open_root()
        and not name.startswith("__")
        and (module.__name__, name) not in _PUBLIC_NAMES
        and not sys._getframe(1).f_globals.get("__name__", "").startswith(("betahat", "importlib"))
    ):
        return _Root if (module.__name__, name) in _ROOT_NAMES else _StandIn
    return ModuleType.__getattribute__(module, name)


class _ReleasedModule(ModuleType):
    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle stores the submodules that a function may use, but not instances of a module's subclass."""
        return import_module, (self.__name__,)

    def __getattr__(self, name: str) -> Any:
        if (self.__name__, name) in _ROOT_NAMES:
            return _Root
        if (self.__name__, name) == _NAMED:
            return _Named
        if (self.__name__, name) in _PUBLIC_NAMES:
            return getattr(import_module(_PUBLIC_NAMES[self.__name__, name]), name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


class _Importer:
    """The finder for the old paths, and the loader for those that no longer exist."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIXES):
            return None
        for finder in sys.meta_path:
            if not isinstance(finder, _Importer) and (spec := finder.find_spec(name, path, target)) and spec.loader:
                spec.loader.create_module = self.create_module  # type: ignore[method-assign]
                return spec
        is_requested = name in _ENTRY_MODULES or _get_open_root()
        return ModuleSpec(name, self, is_package=True) if is_requested else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return _ReleasedModule(spec.name) if spec.name.startswith(_PREFIXES) else None

    def exec_module(self, module: ModuleType) -> None:
        """A module that no longer exists is empty."""


def install_importer() -> None:
    sys.meta_path.insert(0, _Importer())


def upgrade_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return the pickled state of an estimator or a Guess in its current form, whichever release wrote it."""
    if "_estimates" not in state and not isinstance(state.get("_result"), _StandIn):
        return state
    upgraded = {name: value for name, value in state.items() if name not in _INTERNAL_ATTRIBUTES}
    if estimates := state.get("_estimates"):  # LinearRegression or Ridge, unless X was wide
        upgraded["_record"] = record = _build_record(estimates[0].problem)
        # The rank was decided at the precision of X, which had the dtype of coef_.
        for column in record["columns"]:
            column["float32"] = state["coef_"].dtype == np.float32 and column["name"] in record["dot"]
    elif "_result" in state:  # Basis or Guess
        estimate = state["_result"].estimate
        upgraded["_record"] = _build_record(estimate.problem)
        if "_gradient" in state:
            upgraded |= {"_target": estimate.target, "_coefficients": estimate.chosen}
    return upgraded


def _build_record(problem: Any) -> dict[str, Any]:
    """Return the keys of format version 1 that describe the design and its sums."""
    design, summary = problem.design, problem.summary
    structure, roles, dropped, gram = design.structure, design.roles, summary.dropped, summary.gram
    states = {_get_node_key(node): state for node, state in design.learned.items()}
    return {
        "format": "betahat model",
        "version": 1,
        "formula": structure.formula.text,
        "columns": [
            {"name": name, "kind": column.kind, "declared": column.declared, "order": _build_levels(column.order)}
            for name, column in design.types.items()
        ],
        "dot": structure.dot,
        "options": {
            "weights": roles.weights,
            "freq": roles.freq,
            "required": roles.required,
            "levels": {name: order.tolist() for name, order in roles.levels.items()},
            "missing": "raise" if roles.refuse_gaps else "drop",
            "arrays": roles.positional,
            "ridge": None,
            "ridge_unscaled": False,
        },
        "learned": [
            {"call": node.text[node.start : node.end], "values": dict(states[_get_node_key(node)])}
            for node in (structure.learned_calls if states else ())
        ],
        "rows": {
            "used": int(summary.n),
            "incomplete": int(dropped.incomplete),
            "missing_by_column": {name: int(count) for name, count in dropped.by_column.items()},
            "weightless": int(dropped.weightless),
            "sum_of_log_weights": float(summary.log_weights),
        },
        "sums": {
            "least": gram.low,
            "greatest": gram.high,
            "products": {"value": gram.products.hi, "remainder": gram.products.lo},
            "rounding": _build_rounding(gram) if len(gram.rounding.shifts) else None,
        },
        "categoricals": [
            {"name": factor.label, "levels": _build_levels(summary.tables.levels[index])}
            for index, factor in enumerate(structure.factors)
        ],
        "tables": [
            {
                "categoricals": grouping,
                "cells": np.unravel_index(table.cells, table.shape),
                "pairs": np.divmod(summary.tables.needs[grouping], len(gram.low)),
                "products": {"value": table.sums.hi.T, "remainder": table.sums.lo.T},
            }
            for grouping, table in (summary.tables.sums.items() if summary.tables else ())
        ],
    }


def _get_node_key(node: Any) -> tuple[Any, ...]:
    """Return the fields by which syntax nodes were compared."""
    return node.kind, node.value, *map(_get_node_key, node.parts)


def _build_levels(levels: Any) -> dict[str, Any] | None:
    return None if levels is None else convert_to_builtins(encode_levels(np.asarray(levels)))


def _build_rounding(gram: Any) -> dict[str, Any]:
    return convert_to_builtins(encode_rounding(gram.rounding.shifts, gram.rounding.squares, gram.products.hi[0]))
