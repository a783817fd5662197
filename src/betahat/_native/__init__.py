"""Kernels that are compiled when the package is built, and the loader of their shared library."""
