"""The kernels of absorbed effects, whose rows come in groups."""
