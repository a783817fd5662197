"""What follows from an estimate: uncertainty, predictions, diagnostics and comparisons."""
