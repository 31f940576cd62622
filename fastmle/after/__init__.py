"""What is asked of a fitted model: effects, tests, metrics, tables and scoring elsewhere."""
