"""Sums over a tile of rows."""
