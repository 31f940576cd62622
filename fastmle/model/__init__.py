"""What a fit leaves: its record, how it reads and predicts new rows, and its saved state."""

from fastmle._pickles import moved_from

__getattr__ = moved_from("model")
