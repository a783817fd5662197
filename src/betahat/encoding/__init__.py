"""Terms and column types to a frozen design, which encodes any chunk of rows."""
