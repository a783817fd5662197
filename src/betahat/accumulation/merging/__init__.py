"""Rewrite the sums of separate fits in one basis, so that they add."""
