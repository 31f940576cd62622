"""From the caller's array, frame or files to chunks of columns."""
