import gc
import pickle
from contextlib import suppress
from types import ModuleType

import pytest

from betahat.sources import memory

# A root of release 0.1.0 whose state names a class that still exists.
ROOT = b"\x80\x02cbetahat.passes.scan\nScan\n)\x81}Vsource\ncbetahat.sources.memory\nMemorySource\ns"


def has_default_lookup():
    return type(memory).__getattribute__ is ModuleType.__getattribute__


def test_lookups_are_intercepted_only_during_a_load():
    root = pickle.loads(ROOT + b"b.")
    assert root.source is not memory.MemorySource
    assert has_default_lookup()


def test_failed_load_restores_the_default_lookup():
    with suppress(EOFError):
        pickle.loads(ROOT)
        pytest.fail("The truncated pickle was loaded.")
    gc.collect()
    assert has_default_lookup()
