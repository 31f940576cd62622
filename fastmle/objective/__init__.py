"""The function that solvers minimise: family + source + coordinates + penalty."""
