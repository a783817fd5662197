"""Inference for two-stage least squares: instrument diagnostics and the Anderson-Rubin test."""
