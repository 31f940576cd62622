"""Fits at many penalties, and cross-validation to choose among them."""
