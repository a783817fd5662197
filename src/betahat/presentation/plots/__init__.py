"""Plotly figures. The numbers in them come from the layers below."""
