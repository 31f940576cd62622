"""Solve one objective at many penalties, and without each of some folds, in shared passes."""
