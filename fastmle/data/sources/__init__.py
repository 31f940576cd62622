"""Sums over rows, wherever the rows lie: in memory, in a spill file or on Dask's workers."""
