"""What the columns mean: their roles, levels and labels, and the parameters that they become."""
