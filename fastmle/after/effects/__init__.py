"""How predictions change with each raw column."""
