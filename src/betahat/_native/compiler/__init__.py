"""Compile the kernels with Numba and link them with Zig. `build.py` runs this package in a process of its own."""
