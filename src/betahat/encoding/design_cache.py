"""Reuse the design of an earlier fit with the same formula, options and schema."""

from dataclasses import dataclass
from functools import lru_cache

from betahat.encoding.design import Design
from betahat.options import FitOptions
from betahat.sources.memory import MemorySource
from betahat.sources.source import Source


@dataclass(slots=True)
class _CacheEntry:
    design: Design | None = None


@lru_cache(maxsize=128)
def _get_entry(text: str, names: tuple[str, ...], row_labels: tuple[str, ...]) -> _CacheEntry:
    return _CacheEntry()


def get_design(text: str, source: Source, options: FitOptions) -> Design:
    """Return `Design.from_source(text, source, options)`.

    Options and column types are compared by identity: `build_options` and the in-memory columns reuse theirs.
    """
    if type(source) is not MemorySource:
        return Design.from_source(text, source, options)
    entry = _get_entry(text, source.names, source.row_labels)
    if (design := entry.design) is not None and design.options is options and _has_same_types(design, source):
        return design
    design = Design.from_source(text, source, options)
    # A declared order can have millions of levels, which the cache must not keep alive.
    if not options.levels and all(column_type.order is None for column_type in design.types.values()):
        entry.design = design
    return design


def _has_same_types(design: Design, source: Source) -> bool:
    for name, column_type in design.types.items():
        if source.get_column_type(source.resolve_name(name)) is not column_type:
            return False
    return True
