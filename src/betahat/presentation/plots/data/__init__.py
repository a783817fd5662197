"""Plot data, reduced over chunks to values whose size is independent of the row count."""
