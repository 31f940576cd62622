"""A model as one expression of its raw columns, for SQL or for a plain Python function."""
