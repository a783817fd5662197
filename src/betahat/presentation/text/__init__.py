"""Results as text and HTML. Nothing here computes a statistic."""
