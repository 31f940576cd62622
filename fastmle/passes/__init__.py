"""The plain Python that prepares a pass, runs the kernels on it and adds up their sums."""
