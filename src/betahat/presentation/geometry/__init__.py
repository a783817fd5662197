"""Least squares as a projection, and as the minimum of a loss surface."""
