"""Compile the kernels once, so that the test workers do not each do it."""

from fastmle.cli.precompile import precompile

if __name__ == "__main__":
    precompile()
