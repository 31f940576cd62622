"""Aliased columns and separation, which are found and mended during the solve."""
