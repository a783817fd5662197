"""Predictions and intervals for new rows."""
