"""Sweeps over risk sets and matched sets."""
