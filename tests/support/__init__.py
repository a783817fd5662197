"""Table builders, assertions and reference implementations that the tests share."""
