"""Read the caller's array, frame or files as batches of columns."""
