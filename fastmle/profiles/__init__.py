"""Factors whose effects are profiled out of the objective, and never become columns."""
