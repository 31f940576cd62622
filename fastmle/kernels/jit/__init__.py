"""The tools that kernels are written with. No other folder uses Numba's private interfaces."""
