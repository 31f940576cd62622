"""The writer of SQL."""
