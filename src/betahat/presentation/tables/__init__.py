"""Regression tables: several fits side by side."""
