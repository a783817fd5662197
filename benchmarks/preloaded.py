"""Slow imports that the fork server performs once. None may import Polars, whose threads do not survive a fork."""

import gc
import sys
from contextlib import suppress
from importlib import import_module

sys.dont_write_bytecode = False
for name in ["benchmarks.measurement", "pandas", "sklearn.linear_model", "sklearn.pipeline"]:
    with suppress(ImportError):
        import_module(name)
gc.freeze()
