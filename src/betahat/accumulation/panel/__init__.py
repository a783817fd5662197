"""Columns that depend on other rows of a panel: lags, leads and differences."""
