"""Minimisers for an objective with an L1 penalty."""
