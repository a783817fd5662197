"""Checks of a model, and the influence of its rows."""
