"""The ways to read X: by column, by row, or as lists of entries."""
