"""Size limits, which are checked before any memory is allocated."""

MAX_FORMULA_CHARACTERS = 200_000
MAX_NESTING = 50
MAX_TERMS = 10_000
MAX_COLUMNS = 10_000
# A categorical with more levels than this, and nearly one for each row, is treated as an identifier.
IDENTIFIER_LEVELS = 200
MAX_DEGREE = 50
MAX_SPLINE_DEGREE = 10
MAX_BASIS_COLUMNS = 1_000
# The terms of an exhaustive search. The bounds on a cross-validated error prune fewer subsets.
MAX_BEST_SUBSET_TERMS, MAX_BEST_SUBSET_TERMS_CV = 30, 20
# The entries of any one dense matrix: an explicit design, a hat matrix, a table of clusters by columns.
MAX_MATRIX_ENTRIES = 500_000_000
# The coefficients, levels and knots in an exported query.
MAX_SQL_CONSTANTS = 500_000
MAX_MODEL_FILE_BYTES = 1 << 30
# A column's largest absolute value must lie between 1 / MAX_MAGNITUDE and MAX_MAGNITUDE.
MAX_MAGNITUDE = 1e130
