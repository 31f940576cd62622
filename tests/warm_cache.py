"""Compile the kernels once, so that the test workers do not each do it."""

from fastmle.fitting.precompile import precompile

if __name__ == "__main__":
    precompile()
