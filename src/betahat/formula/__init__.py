"""Parse a formula and expand it to terms, independently of any data."""
