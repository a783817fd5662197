"""Terms that reuse the indicator columns of a higher-order interaction.

The terms of a full factorial of k two-level categoricals have 3^k groups in all, but each is a union of some of the
2^k groups of the last term.
"""

from collections.abc import Iterable

type Block = tuple[tuple[int, ...], range]  # a term's grouping and its dense columns

# Below this order, separate indicator columns are few, and cheaper to combine.
_MIN_SHARED_ORDER = 4


def find_finer_groupings(blocks: Iterable[Block]) -> dict[Block, tuple[int, ...]]:
    """Map each block that is nested in an interaction with the same dense columns to that interaction's grouping."""
    maximal: dict[range, dict[frozenset[int], tuple[int, ...]]] = {}
    finer_groupings = {}
    for grouping, dense in sorted(blocks, key=lambda block: -len(block[0])):
        factors, candidates = frozenset(grouping), maximal.setdefault(dense, {})
        if finer := next(filter(factors.__lt__, candidates), None):
            finer_groupings[grouping, dense] = candidates[finer]
        elif len(grouping) >= _MIN_SHARED_ORDER:
            candidates[factors] = grouping
    return finer_groupings
