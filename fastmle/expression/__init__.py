"""One typed graph of expressions, with its derivatives and its writers: NumPy, Python and SQL."""
