"""Seeded tables that several test modules use."""

import numpy as np
import polars as pl


def build_log_linear_table(row_count=90, seed=0):
    """Return a positive y, numeric x and z, categorical g, s and h, weights w and frequencies k."""
    rng = np.random.default_rng(seed)
    x, z, g, s = (
        rng.uniform(1, 5, row_count),
        rng.normal(size=row_count),
        np.arange(row_count) % 3,
        rng.integers(0, 5, row_count),
    )
    return pl.DataFrame(
        {
            "y": np.exp(0.3 * x + 0.2 * z + 0.1 * g + 0.1 * s + 0.2 * rng.normal(size=row_count)),
            "x": x,
            "z": z,
            "g": np.array(list("abc"))[g],
            "s": np.array(list("pqrst"))[s],
            "h": rng.choice(["u", "v"], row_count),
            "w": rng.uniform(0.5, 2, row_count),
            "k": rng.integers(1, 4, row_count),
        }
    )


def build_store_panel(row_count, store_count, month_count=6):
    """Return an unbalanced panel with store and month effects. Column t is z with a large offset."""
    rng = np.random.default_rng(row_count)
    store, month = rng.integers(0, store_count, row_count), rng.integers(0, month_count, row_count)
    x, z = rng.normal(size=(2, row_count)) + store % 5
    y = 2 * x - z + np.sin(store) + month / 3 + rng.normal(size=row_count) * (1 + np.abs(x))
    extra_columns = {
        "g": rng.choice(list("abc"), row_count),
        "w": rng.uniform(0.5, 2, row_count),
        "k": rng.integers(1, 4, row_count),
    }
    return pl.DataFrame({"y": y, "x": x, "z": z, "t": 1.7e9 + z, "store": store, "month": month, **extra_columns})
