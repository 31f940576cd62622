"""From data and options to a fitted model, in three steps: prepare, solve and build."""

from fastmle._pickles import moved_from

__getattr__ = moved_from("fitting")
