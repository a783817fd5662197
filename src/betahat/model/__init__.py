"""The public API: `Fit`, and the functions that return one."""
