"""From each row's linear predictor and y to its loss and derivatives."""
