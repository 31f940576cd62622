"""Turn what callers hold into sources of blocks that the kernels can read."""
