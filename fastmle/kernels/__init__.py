"""What Numba compiles: the passes that turn a block of rows into sums."""
